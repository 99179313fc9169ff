"""Small copies of a scan's volumes, on which their content, brightness and position are judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kqfold.data.grid import NEIGHBOUR_MM, Grid
from kqfold.preprocess.splines import separable

COARSE_MM = 3.0  # on a coarser grid the folds of the cortex blur away
MAX_REDUCTION = 3.0  # so that an animal's brain keeps enough voxels
_NEARLY = 0.85  # voxels of this share of COARSE_MM are left as they are


def gaussian(length: int, sigma: float, places: np.ndarray | None = None) -> np.ndarray:
    """(places, length) weights of unit sum that smooth one axis by `sigma` voxels."""
    offsets = (np.arange(length) if places is None else places)[:, None] - np.arange(length)
    weights = np.exp(-0.5 * (offsets / max(sigma, 1e-3)) ** 2) * (np.abs(offsets) <= 4 * sigma + 0.5)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class CoarseGrid:
    """A grid of about 3 mm with the same centre and axes as a scan's, so that storage order plays no part."""

    full: Grid

    @cached_property
    def step(self) -> np.ndarray:
        """(3,) the scan's voxels in each of these."""
        size = self.full.voxel_size
        step = np.where(size < _NEARLY * COARSE_MM, np.minimum(COARSE_MM / size, MAX_REDUCTION), 1)
        return np.where(np.array(self.full.shape) < 4 * step, 1, step)

    @property
    def spacing(self) -> np.ndarray:
        """(3,) mm."""
        return np.asarray(self.full.voxel_size * self.step)

    @cached_property
    def places(self) -> list[np.ndarray]:
        """Along each axis, where these voxels lie among the scan's."""
        counts = np.floor((np.array(self.full.shape) - 1) / self.step + 1e-3).astype(int) + 1
        return [
            (length - 1) / 2 + step * (np.arange(count) - (count - 1) / 2)
            for length, step, count in zip(self.full.shape, self.step, counts, strict=True)
        ]

    @property
    def to_full(self) -> np.ndarray:
        """(4, 4) from these voxels' indices to the scan's."""
        matrix = np.diag([*self.step, 1.0])
        matrix[:3, 3] = [places[0] for places in self.places]
        return matrix

    @cached_property
    def _filters(self) -> list[np.ndarray]:
        sigmas = 0.45 * self.step * (self.step > 1)  # about the spread of a block mean, with less aliasing
        return [gaussian(*each) for each in zip(self.full.shape, sigmas, self.places, strict=True)]

    def reduce(self, volume: np.ndarray) -> np.ndarray:
        """A float32 volume of the scan, on this grid."""
        return np.ascontiguousarray(separable(volume, self._filters) if (self.step > 1).any() else volume)

    def smoothing(self, mm: float) -> Sequence[np.ndarray]:
        """The `separable` filters of a Gaussian with this standard deviation. Slices far apart are not mixed."""
        sigmas = mm / self.spacing * (self.spacing <= NEIGHBOUR_MM)
        sigmas = np.minimum(sigmas, [len(places) / 10 for places in self.places])  # or a slab would be left no detail
        return [gaussian(len(places), sigma) for places, sigma in zip(self.places, sigmas, strict=True)]
