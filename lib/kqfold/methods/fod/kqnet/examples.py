"""Simulated examples without end: blocks of tissue that are made once, and scanned afresh each time they are used."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from kqfold.files import read_arrays
from kqfold.methods.fod.kqnet.inputs import Acquisition, prepare, tissue_rotation
from kqfold.physics.simulator.blocks import SHAPE, Random
from kqfold.physics.simulator.compartments import Compartments
from kqfold.physics.simulator.scanner import acquire, draw_protocol, misjudged

CROPS = ((24, 24, 1), (12, 12, 4), (9, 8, 8))  # of one size, so that they stack
CROP_CHANCES = (0.5, 0.25, 0.25)


@cache
def _symmetries() -> list[tuple[tuple[int, int, int], tuple[int, ...], np.ndarray, np.ndarray]]:
    """The 16 ways to lay a block slice first: its axes' order, those reversed, and how vectors and tissues turn."""
    ways = []
    for order, signs in itertools.product([(2, 0, 1), (2, 1, 0)], itertools.product((1, -1), repeat=3)):
        turn = np.eye(3)[list(order)] * np.array(signs)[:, None]
        flipped = tuple(axis for axis, sign in enumerate(signs) if sign < 0)
        ways.append((order, flipped, turn, tissue_rotation(turn)))
    return ways


class Examples:
    """The blocks in some folders. They stay on disk until they are cut."""

    def __init__(self, folders: Sequence[Path]) -> None:
        stores = [{name: np.asarray(array) for name, array in read_arrays(folder).items()} for folder in folders]
        self.blocks = [
            {name: array[index] for name, array in store.items()}
            for store in stores
            for index in range(len(store["mask"]))
        ]

    def batches(self, random: Random, steps: int, size: int) -> Iterator[dict[str, np.ndarray]]:
        for _ in range(steps):
            examples = [self.draw(random) for _ in range(size)]
            yield {key: np.stack([example[key] for example in examples]) for key in examples[0]}

    def draw(self, random: Random) -> dict[str, np.ndarray]:
        """A crop of a block, turned, under a new protocol, with new noise and misjudged responses."""
        order, flipped, turn, rotation = _symmetries()[random.integers(16)]
        size = np.array(CROPS[random.choice(len(CROPS), p=CROP_CHANCES)])
        while True:
            block = self.blocks[random.integers(len(self.blocks))]
            corner = random.integers(np.array(SHAPE) - size + 1)
            box = tuple(slice(start, start + length) for start, length in zip(corner, size, strict=True))
            if block["mask"][box].mean() > 0.3:
                break
        sources, goal, mask = (
            np.flip(np.moveaxis(block[name][box], order, (0, 1, 2)), flipped) for name in ("sources", "goal", "mask")
        )
        tissue, gradients = Compartments(*block["compartments"]), draw_protocol(random)
        matrix = tissue.matrix(replace(gradients, directions=gradients.directions @ turn))
        clean = (_rows(sources) @ matrix).reshape(*mask.shape, -1)
        signal = acquire(clean, gradients, random).reshape(mask.size, -1)
        responses = misjudged(tissue.responses(gradients.shells), random)
        acquisition = Acquisition.of(gradients, responses, block["spacing"][list(order)], None)
        example = prepare(signal, np.ones_like(mask), mask, acquisition, across=len(mask) > 1)
        truth = {"target": _rows(goal), "mask": mask.ravel().astype("f4")}
        return example | truth | {"convert": rotation.T, "gain": 1 / example["scale"]}


def _rows(image: np.ndarray) -> np.ndarray:
    """(..., C) half precision -> (V, C) single. torch converts many times faster than numpy."""
    return torch.from_numpy(image.copy()).flatten(0, -2).float().numpy()
