"""A scan once it has been cleaned: its brain voxels, their grid and their gradients."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid


@dataclass(frozen=True, eq=False)
class Scan:
    """The signal of a mask's voxels."""

    signal: np.ndarray  # (V, N) float32, voxels in the mask's C order
    mask: np.ndarray  # (X, Y, Z) bool
    grid: Grid
    gradients: Gradients
    notes: tuple[str, ...] = ()  # what the reader dropped or assumed

    @classmethod
    def of(cls, dense: np.ndarray, mask: np.ndarray, grid: Grid, gradients: Gradients) -> "Scan":
        """The scan of a clean (X, Y, Z, N) array."""
        mask = np.asarray(mask, bool)
        return cls(np.asarray(dense[mask], np.float32), mask, grid, gradients)

    def unmask(self, values: np.ndarray) -> np.ndarray:
        """(V, ...) -> (X, Y, Z, ...), zero outside the mask."""
        dense = np.zeros((*self.mask.shape, *values.shape[1:]), values.dtype)
        dense[self.mask] = values
        return dense

    def select(self, volumes: ArrayLike) -> "Scan":
        """The scan of some of the volumes, by index or flag."""
        signal = np.ascontiguousarray(self.signal[:, np.asarray(volumes)])
        return replace(self, signal=signal, gradients=self.gradients.select(volumes))

    def within(self, region: np.ndarray) -> "Scan":
        """The scan of those voxels that also lie in an (X, Y, Z) bool region."""
        return replace(self, signal=self.signal[region[self.mask]], mask=self.mask & region)
