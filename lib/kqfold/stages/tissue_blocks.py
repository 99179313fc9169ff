"""Make the simulated tissue that kqnet's general weights are trained on."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.files import write_arrays
from kqfold.physics.csd import GM, UNKNOWNS, msmt_csd
from kqfold.physics.simulator.blocks import SHAPE, draw_block
from kqfold.physics.simulator.compartments import Compartments
from kqfold.physics.simulator.subject import make_gradients
from kqfold.sources.simulated import PROTOCOLS

NAMES = ("sources", "bundle", "goal", "bundle_goal", "mask", "spacing", "compartments")
TRACE = 0.02  # where a bundle's sticks give less of the signal, it is not followed


def tissue_blocks(count: int, seed: Sequence[int], out: Path) -> None:
    """Draw blocks, each with its goal and the goal of one bundle alone."""
    random, gradients = np.random.default_rng(seed), make_gradients(PROTOCOLS["hcp"])
    rows = []
    for _ in range(count):
        block = draw_block(random)
        goal = _goal(block.sources, block.mask, block.compartments, gradients)
        present = block.mask & (block.bundle[..., 0] > TRACE)
        bundle = block.bundle * present[..., None]
        bundle_goal = _goal(bundle, present, block.compartments, gradients)[..., :GM]
        images = (image.astype("f2") for image in (block.sources, bundle, goal, bundle_goal))
        rows.append((*images, block.mask, block.spacing, astuple(block.compartments)))
    write_arrays(out, **dict(zip(NAMES, map(np.array, zip(*rows, strict=True)), strict=True)))


def _goal(sources: np.ndarray, mask: np.ndarray, tissue: Compartments, gradients: Gradients) -> np.ndarray:
    """MSMT-CSD of a long noise-free scan, in signal units."""
    goal = np.zeros((*SHAPE, UNKNOWNS), "f4")
    goal[mask] = msmt_csd(sources[mask] @ tissue.matrix(gradients), gradients, tissue.responses(gradients.shells))
    return np.sqrt(4 * np.pi) * goal
