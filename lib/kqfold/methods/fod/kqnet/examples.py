"""Simulated examples without end: blocks of tissue that are made once, and scanned afresh each time they are used."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from kqfold.data.gradients import Gradients
from kqfold.data.table import MIN_DIRECTIONS
from kqfold.files import read_arrays
from kqfold.methods.fod.kqnet.inputs import Acquisition, prepare, tissue_rotation
from kqfold.physics.simulator import compartments as parts
from kqfold.physics.simulator.blocks import SHAPE, Random
from kqfold.physics.simulator.compartments import Compartments
from kqfold.physics.simulator.scanner import Noise, acquire, as_estimated, draw_protocol, even_protocol
from kqfold.physics.tensors import STANDARD_B, TO_SERIES, fit_tensors, tensor_volumes
from kqfold.preprocess.prediction import impute, precision

CROPS = ((24, 24, 1), (12, 12, 4), (9, 8, 8))  # of one size, so that they stack
CROP_CHANCES = (0.4, 0.25, 0.35)
LEAST_BRAIN = 0.3  # of a crop
# A lesion pair needs enough directions to measure one bundle of a crossing, and a tenth of its crop in that bundle.
PAIR_DIRECTIONS, BUNDLE_DENSITY, LEAST_BUNDLE = 18, 0.2, 0.1
TENSOR_DIRECTIONS = 20  # of the noise-free scan that the true tensor is fitted to
DROPOUT_CHANCE, MOST_DROPOUT = 0.12, 0.25  # that a scan has lost slices, and the largest share of them
# Blocks have their slice axis last, and the network has it first.
SLICE_FIRST = [2, 0, 1]
TURN = np.eye(3)[SLICE_FIRST]
CONVERT = tissue_rotation(TURN).T
Arrays = dict[str, np.ndarray]


class Examples:
    """The blocks in folders that `tissue_blocks` wrote. They stay on disk until they are cropped."""

    def __init__(self, folders: Sequence[Path]) -> None:
        stores = [{name: np.asarray(array) for name, array in read_arrays(folder).items()} for folder in folders]
        self.blocks = [
            {name: array[index] for name, array in store.items()}
            for store in stores
            for index in range(len(store["mask"]))
        ]

    def batches(self, random: Random, steps: int, size: int, pairs: int = 0) -> Iterator[Arrays]:
        """Batches for `loss.Loss`. The first `pairs` of `size` examples come again at the end, with a lesion."""
        for _ in range(steps):
            drawn = [self.draw(random, paired=index < pairs) for index in range(size)]
            examples = [scans[0] for scans in drawn] + [scans[1] for scans in drawn[:pairs]]
            keys = {key: None for example in examples for key in example}
            yield {key: np.stack([example[key] for example in examples if key in example]) for key in keys}

    def draw(self, random: Random, paired: bool = False) -> list[Arrays]:
        """A crop of a block under a new protocol, with new noise, and responses as it would estimate them.

        If `paired`, a second example differs from it in nothing but the loss of part of one bundle. That one has no
        `fibres`, and its `bundle` is the density that the bundle had.
        """
        block, box = self._crop(random, paired)

        def cut(name: str) -> np.ndarray:
            return np.moveaxis(block[name][box], 2, 0)

        (tissue, selected), mask = (Compartments(*row) for row in block["compartments"]), cut("mask")
        shells, noise = np.trim_zeros(block["shells"]), Noise.draw(random)
        gradients = draw_protocol(random, shells)
        while paired and np.count_nonzero(~gradients.b0) < PAIR_DIRECTIONS:
            gradients = draw_protocol(random, shells)
        responses = as_estimated(selected.responses(gradients.shells), noise, int((~gradients.b0).sum()), random)
        acquisition = Acquisition.of(gradients, responses, block["spacing"][SLICE_FIRST], None)
        for_tensor = even_protocol(np.array([tensor_volumes(gradients)[1] or STANDARD_B]), TENSOR_DIRECTIONS)
        matrix, tensor_matrix = (
            tissue.matrix(replace(table, directions=table.directions @ TURN)) for table in (gradients, for_tensor)
        )
        scanner_seed = random.integers(2**63)

        def scanned(sources: np.ndarray, target: np.ndarray) -> Arrays:
            scanner = np.random.default_rng(scanner_seed)
            images = acquire((sources @ matrix).reshape(*mask.shape, -1), gradients, noise, scanner)
            lost = _drop_slices(images, gradients, scanner) if scanner.random() < DROPOUT_CHANCE else None
            example = prepare(images.reshape(mask.size, -1), np.ones_like(mask), mask, acquisition, True, lost)
            tensors = fit_tensors(sources @ tensor_matrix, for_tensor).reshape(-1, 9) @ TO_SERIES
            truth = {"target": target, "tensors": tensors.astype("f4"), "mask": mask.ravel().astype("f4")}
            return example | truth | {"convert": CONVERT, "relative": 1 / example["scale"]}

        sources, target = _rows(cut("sources")), _rows(cut("target"))
        healthy = scanned(sources, target) | {
            "fibres": _rows(cut("fibres")).reshape(mask.size, -1, 3)[..., SLICE_FIRST]
        }
        if not paired:
            return [healthy]
        bundle, bundle_target = _rows(cut("bundle")), _rows(cut("bundle_target"))
        lesioned = _lesioned(sources, target, bundle, bundle_target, random)
        return [healthy, scanned(*lesioned) | {"bundle": bundle_target[:, 0]}]

    def _crop(self, random: Random, on_bundle: bool) -> tuple[Arrays, tuple[slice, ...]]:
        size = np.array(CROPS[random.choice(len(CROPS), p=CROP_CHANCES)])
        while True:
            block = self.blocks[random.integers(len(self.blocks))]
            corner = random.integers(np.array(SHAPE) - size + 1)
            box = tuple(slice(start, start + length) for start, length in zip(corner, size, strict=True))
            if block["mask"][box].mean() > LEAST_BRAIN and (
                not on_bundle or (block["bundle_target"][*box, 0] > BUNDLE_DENSITY).mean() > LEAST_BUNDLE
            ):
                return block, box


def _drop_slices(images: np.ndarray, gradients: Gradients, random: Random) -> np.ndarray:
    """Lose random weighted slices of (slices, rows, columns, N) images, and predict them as the quality step does.

    Returns (V,) what that step reports: the share of each voxel's samples that were lost, or 1 if too few are left.
    """
    dropped = (random.random((len(images), len(gradients))) < random.uniform(0, MOST_DROPOUT)) & ~gradients.b0
    signal, lost = images.reshape(-1, len(gradients)), np.repeat(dropped, images[0, ..., 0].size, 0)
    for shell, b in enumerate(gradients.shells[1:], 1):
        members = gradients.shell == shell
        samples = signal[:, members]
        impute(samples, lost[:, members], precision(samples[::8], gradients.directions[members], b))
        signal[:, members] = samples
    return np.where((~lost & ~gradients.b0).sum(1) < MIN_DIRECTIONS, 1, lost.mean(1))


def _lesioned(
    sources: np.ndarray,
    target: np.ndarray,
    bundle: np.ndarray,
    bundle_target: np.ndarray,
    random: Random,
) -> tuple[np.ndarray, np.ndarray]:
    """Sources and target once part of a bundle has given way to fluid, or to nothing. CSD is nearly linear.

    Cells are not among the fillers. In a scan they look like more dispersion, so a network that is made to follow
    them takes anisotropy for density, and is wrong in healthy tissue.
    """
    loss = np.float32(random.uniform(0.15, 0.45))
    room = loss * bundle[:, [parts.STICKS.start, parts.ZEPPELINS.start, parts.GLIA]].sum(1)
    fluid = room * np.float32(random.beta(0.3, 0.15) * random.uniform(2, 4))  # mostly all of the room, or none
    sources = sources - loss * bundle
    sources[:, parts.FLUID] += fluid
    return sources, target + np.c_[-loss * bundle_target, np.zeros_like(fluid), fluid]


def _rows(image: np.ndarray) -> np.ndarray:
    """(..., C) half precision -> (V, C) single. torch converts many times faster than numpy."""
    return torch.from_numpy(image.copy()).flatten(0, -2).float().numpy()
