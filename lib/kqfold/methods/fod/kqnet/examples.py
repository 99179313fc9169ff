"""Simulated examples without end: blocks of tissue that are made once, and scanned afresh each time they are used."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from kqfold.files import read_arrays
from kqfold.methods.fod.kqnet.inputs import Acquisition, prepare, tissue_rotation
from kqfold.physics.simulator import compartments as parts
from kqfold.physics.simulator.blocks import SHAPE, Random
from kqfold.physics.simulator.compartments import Compartments
from kqfold.physics.simulator.scanner import acquire, draw_protocol, misjudged

CROPS = ((24, 24, 1), (12, 12, 4), (9, 8, 8))  # of one size, so that they stack
CROP_CHANCES = (0.5, 0.25, 0.25)
TWIN_DIRECTIONS = 18  # fewer can't measure one bundle of a crossing
SLICE_FIRST = [2, 0, 1]
TURN = np.eye(3)[SLICE_FIRST]
CONVERT = tissue_rotation(TURN).T
Arrays = dict[str, np.ndarray]


class Examples:
    """The blocks in some folders. They stay on disk until they are cut."""

    def __init__(self, folders: Sequence[Path]) -> None:
        stores = [{name: np.asarray(array) for name, array in read_arrays(folder).items()} for folder in folders]
        self.blocks = [
            {name: array[index] for name, array in store.items()}
            for store in stores
            for index in range(len(store["mask"]))
        ]

    def batches(self, random: Random, steps: int, size: int, pairs: int = 0) -> Iterator[Arrays]:
        """The first `pairs` examples of a batch come again at its end, with part of one bundle lost."""
        for _ in range(steps):
            drawn = [self.draw(random, twin=index < pairs) for index in range(size)]
            examples = [scans[0] for scans in drawn] + [scans[1] for scans in drawn[:pairs]]
            batch = {key: np.stack([example[key] for example in examples]) for key in examples[0]}
            yield batch | ({"bundle": np.stack([twin["bundle"] for twin in examples[size:]])} if pairs else {})

    def draw(self, random: Random, twin: bool = False) -> list[Arrays]:
        """A crop of a block under a new protocol, with new noise and misjudged responses.

        Its twin differs in nothing but the tissue. The twin's `bundle` is the density that the bundle had.
        """
        block, box = self._crop(random, twin)

        def cut(name: str) -> np.ndarray:
            return np.moveaxis(block[name][box], 2, 0)

        tissue, gradients, mask = Compartments(*block["compartments"]), draw_protocol(random), cut("mask")
        while twin and np.count_nonzero(~gradients.b0) < TWIN_DIRECTIONS:
            gradients = draw_protocol(random)
        matrix = tissue.matrix(replace(gradients, directions=gradients.directions @ TURN))
        responses = misjudged(tissue.responses(gradients.shells), random)
        acquisition = Acquisition.of(gradients, responses, block["spacing"][SLICE_FIRST], None)
        scanner = random.integers(2**63)

        def scanned(sources: np.ndarray, goal: np.ndarray) -> Arrays:
            clean = (sources @ matrix).reshape(*mask.shape, -1)
            signal = acquire(clean, gradients, np.random.default_rng(scanner)).reshape(mask.size, -1)
            example = prepare(signal, np.ones_like(mask), mask, acquisition, across=True)
            truth = {"target": goal, "mask": mask.ravel().astype("f4")}
            return example | truth | {"convert": CONVERT, "gain": 1 / example["scale"]}

        sources, goal = _rows(cut("sources")), _rows(cut("goal"))
        if not twin:
            return [scanned(sources, goal)]
        bundle, bundle_goal = _rows(cut("bundle")), _rows(cut("bundle_goal"))
        less = _wasted(sources, goal, bundle, bundle_goal, tissue, random)
        return [scanned(sources, goal), scanned(*less) | {"bundle": bundle_goal[:, 0]}]

    def _crop(self, random: Random, on_bundle: bool) -> tuple[Arrays, tuple[slice, ...]]:
        size = np.array(CROPS[random.choice(len(CROPS), p=CROP_CHANCES)])
        while True:
            block = self.blocks[random.integers(len(self.blocks))]
            corner = random.integers(np.array(SHAPE) - size + 1)
            box = tuple(slice(start, start + length) for start, length in zip(corner, size, strict=True))
            if block["mask"][box].mean() > 0.3 and (
                not on_bundle or (block["bundle_goal"][*box, 0] > 0.2).mean() > 0.1
            ):
                return block, box


def _wasted(
    sources: np.ndarray,
    goal: np.ndarray,
    bundle: np.ndarray,
    bundle_goal: np.ndarray,
    tissue: Compartments,
    random: Random,
) -> tuple[np.ndarray, np.ndarray]:
    """Sources and goal once part of a bundle has given way to cells, fluid, both or nothing. CSD is nearly linear."""
    loss = np.float32(random.uniform(0.15, 0.45))
    room = loss * (bundle[:, parts.STICKS.start] + bundle[:, parts.ZEPPELINS.start])
    shares = random.dirichlet([0.4, 0.3, 0.15])
    cells, fluid = room * shares[0] * random.uniform(1.1, 1.8), room * shares[1] * random.uniform(2, 4)
    sources, goal = sources - loss * bundle, goal.copy()
    sources[:, [parts.STICKS.start, parts.SOMA]] += np.outer(cells, [tissue.neurites, 1 - tissue.neurites])
    sources[:, parts.FLUID] += fluid
    goal += np.c_[-loss * bundle_goal, cells, fluid]
    return sources, goal


def _rows(image: np.ndarray) -> np.ndarray:
    """(..., C) half precision -> (V, C) single. torch converts many times faster than numpy."""
    return torch.from_numpy(image.copy()).flatten(0, -2).float().numpy()
