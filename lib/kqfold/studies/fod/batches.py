"""Training batches, read from disk patch by patch so that memory does not grow with the cohort."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.patch import PATCH, Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.studies.fod.dataset import Target

Example = tuple[Path, Path]  # the folders of a ShortScan and of its Target
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Batches:
    """Calling this with a random generator yields one epoch of batches: the method's inputs, with `Target.cut`."""

    method: FodMethod
    examples: Sequence[Example]
    patches: int  # for each example and epoch
    patch_only: bool  # always the region's central patch, in a random scored slice

    @property
    def steps(self) -> int:
        """The batches in an epoch."""
        return math.ceil(len(self.examples) * self.patches / self.method.recipe.batch)

    def __call__(self, random: np.random.Generator) -> Iterator[Arrays]:
        order = random.permutation(np.repeat(np.arange(len(self.examples)), self.patches))
        drawn = (self._random_patch(self.examples[index], random) for index in order)
        while batch := list(itertools.islice(drawn, self.method.recipe.batch)):
            # Whole slices of different scans can differ in shape. Each run of one shape is then a batch.
            for _, alike in itertools.groupby(batch, lambda item: [array.shape for array in item.values()]):
                items = list(alike)
                yield {key: np.stack([item[key] for item in items]) for key in items[0]}

    def _random_patch(self, example: Example, random: np.random.Generator) -> Arrays:
        """A patch about a scored voxel, which is drawn with a probability in proportion to its FA."""
        short, target = ShortScan.read(example[0]), Target.read(example[1])
        shape, axis = target.scored.shape, short.sampling.axis
        cumulative_fa = np.cumsum(target.fa * target.scored, dtype=float)
        voxel = np.array(np.unravel_index(np.searchsorted(cumulative_fa, random.random() * cumulative_fa[-1]), shape))
        if self.patch_only:
            voxel = np.where(np.arange(3) == axis, voxel, target.centre)
        if self.method.whole_slices:
            patch = Patch.whole(int(voxel[axis]), shape, axis)
        else:
            patch = Patch.around(tuple(voxel.tolist()), shape, axis, PATCH)
        arrays = self.method.inputs(short, patch) | target.cut(patch)
        return arrays | self.method.targets(arrays)
