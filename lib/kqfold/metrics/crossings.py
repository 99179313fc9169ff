"""Crossings found and peaks invented, against a reference that has noise of its own. FODs are (V, 45)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from kqfold.metrics.fod import PEAK_THRESHOLD
from kqfold.sphere.peaks import FIBRE_SHARE, find_peaks

SAME_FIBRE = np.cos(np.radians(20))  # half of the narrowest crossing that a series of degree 8 resolves


def peaks_over(fods: np.ndarray, share: float) -> np.ndarray:
    """(V, 4, 3) unit directions of the peaks above this share of their voxel's largest, and zeros after them."""
    directions, amplitudes = find_peaks(fods)
    return np.asarray(directions * (amplitudes > share * amplitudes[:, :1])[..., None])


def has_near(directions: np.ndarray, among: np.ndarray) -> np.ndarray:
    """(V, K) whether each of (V, K, 3) directions lies within 20 degrees of one of its voxel's (V, L, 3)."""
    return np.asarray((np.abs(directions @ among.mT) > SAME_FIBRE).any(-1))


@dataclass(frozen=True, eq=False)
class ReferencePeaks:
    """A reference's peaks, and which of them are no accident of its noise."""

    directions: np.ndarray  # (V, 4, 3) of those above PEAK_THRESHOLD, which can bear out an estimate's peak
    fibres: np.ndarray  # (V, 4) those above FIBRE_SHARE
    sure: np.ndarray  # (V, 4) the fibres that both halves of the reference's volumes show too

    @classmethod
    def of(cls, fods: np.ndarray, halves: Iterable[np.ndarray]) -> Self:
        """From the FODs of all the reference's volumes, and those of each half of them."""
        directions, fibres = peaks_over(fods, PEAK_THRESHOLD), peaks_over(fods, FIBRE_SHARE).any(2)
        shown = [has_near(directions, peaks_over(half, PEAK_THRESHOLD)) for half in halves]
        return cls(directions, np.asarray(fibres), fibres & np.all(shown, axis=0))

    @property
    def crossings(self) -> np.ndarray:
        """(V,) the voxels with two sure fibres or more."""
        return np.asarray(self.sure.sum(1) > 1)

    def scores(self, fods: np.ndarray) -> dict[str, np.ndarray]:
        """Of an estimate's peaks above FIBRE_SHARE. Each score has one value for each voxel that it applies to.

        resolved: in each of the `crossings`, whether every sure fibre has a peak near it.
        false_peaks: in every voxel, how many peaks have none of the reference's near them.
        """
        found = peaks_over(fods, FIBRE_SHARE)
        return {
            "resolved": (has_near(self.directions, found) | ~self.sure).all(1)[self.crossings],
            "false_peaks": (found.any(2) & ~has_near(found, self.directions)).sum(1),
        }
