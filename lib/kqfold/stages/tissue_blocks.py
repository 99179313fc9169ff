"""Make the simulated tissue that kqnet's general weights are trained on."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from kqfold.files import write_arrays
from kqfold.physics.csd import GM, UNKNOWNS, msmt_csd
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.physics.simulator.blocks import SHAPE, Random, draw_block
from kqfold.physics.simulator.scanner import MAX_SHELLS, draw_shells, even_protocol
from kqfold.sphere.peaks import fibre_directions

REFERENCE_DIRECTIONS = 64  # on each shell: enough for degree 8, as there is no noise
FAINTEST_BUNDLE = 0.1  # where a bundle's sticks give less of the signal, lesion pairs leave it alone
PAIRED_EVERY = 2  # lesion pairs are cut from one block in so many, which spares the others a second CSD


def tissue_blocks(count: int, seed: Sequence[int], out: Path) -> None:
    """Draw `count` blocks, and write them with their training targets as a folder of arrays."""
    random = np.random.default_rng(seed)
    blocks = [_block_with_targets(random, paired=index % PAIRED_EVERY == 0) for index in range(count)]
    write_arrays(out, **{name: np.array([block[name] for block in blocks]) for name in blocks[0]})


def _block_with_targets(random: Random, paired: bool) -> dict[str, np.ndarray]:
    """The target is MSMT-CSD of a long noise-free scan, on the block's own shells and with its own responses.

    A short scan of the block gets nearly the same responses, and some of those shells if it has several. So what
    its measurements settle, they settle as they do for the target.
    """
    block, shells = draw_block(random), draw_shells(random)
    gradients = even_protocol(shells, REFERENCE_DIRECTIONS)
    matrix, responses = block.compartments.matrix(gradients), block.selected.responses(gradients.shells)

    def deconvolved(sources: np.ndarray, mask: np.ndarray) -> np.ndarray:
        tissues = np.zeros((*SHAPE, UNKNOWNS), "f4")
        tissues[mask] = msmt_csd(sources[mask] @ matrix, gradients, responses)
        return tissues

    target = deconvolved(block.sources, block.mask)
    present = block.mask & (block.bundle[..., 0] > FAINTEST_BUNDLE) & paired
    images = {
        "sources": block.sources,
        "target": target / FULL_VOXEL,
        "fibres": fibre_directions(target.reshape(-1, UNKNOWNS)[:, :GM]).reshape(*SHAPE, -1),
        "bundle": block.bundle * present[..., None],
        "bundle_target": deconvolved(block.bundle, present)[..., :GM] / FULL_VOXEL,
    }
    return {name: image.astype("f2") for name, image in images.items()} | {
        "mask": block.mask,
        "spacing": block.spacing,
        "shells": np.pad(shells, (0, MAX_SHELLS - len(shells))),
        "compartments": np.array([astuple(block.compartments), astuple(block.selected)]),
    }
