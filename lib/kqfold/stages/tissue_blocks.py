"""Make the simulated tissue that kqnet's general weights are trained on."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from kqfold.files import write_arrays
from kqfold.physics.csd import UNKNOWNS, msmt_csd
from kqfold.physics.simulator.blocks import SHAPE, draw_block
from kqfold.physics.simulator.subject import make_gradients
from kqfold.sources.simulated import PROTOCOLS

NAMES = ("sources", "goal", "mask", "spacing", "compartments")


def tissue_blocks(count: int, seed: Sequence[int], out: Path) -> None:
    """Draw blocks, each with its goal: MSMT-CSD of a long noise-free scan, in signal units."""
    random, gradients = np.random.default_rng(seed), make_gradients(PROTOCOLS["hcp"])
    rows = []
    for _ in range(count):
        block = draw_block(random)
        signal = block.sources[block.mask] @ block.compartments.matrix(gradients)
        tissues = msmt_csd(signal, gradients, block.compartments.responses(gradients.shells))
        goal = np.zeros((*SHAPE, UNKNOWNS), "f2")
        goal[block.mask] = np.sqrt(4 * np.pi) * tissues
        rows.append((block.sources.astype("f2"), goal, block.mask, block.spacing, astuple(block.compartments)))
    write_arrays(out, **dict(zip(NAMES, map(np.array, zip(*rows, strict=True)), strict=True)))
