"""Applying what was estimated: gains, the repair of lost samples, and one resampling."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from kqfold import threads
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.data.table import MIN_DIRECTIONS
from kqfold.preprocess.coarse import gaussian
from kqfold.preprocess.outliers import Outliers
from kqfold.preprocess.prediction import impute, precision
from kqfold.preprocess.splines import resample, separable

_AT_ONCE = 4  # volumes for each thread
_LOST_WEIGHT = 0.25  # a resampled value that draws this much on lost samples is lost
_BEYOND_EDGE = 0.75  # voxels. Up to here the edge's value is nearer the truth than a prediction is
_ACROSS, _WITHIN = 0.8, 0.4  # voxels: the reach of the values that fill a gap, across slices and within one


@dataclass(frozen=True, eq=False)
class Correction:
    grid: Grid
    gains: np.ndarray  # (N,)
    outliers: Outliers
    transforms: np.ndarray  # (N, 4, 4) as in `Motion`

    @property
    def is_none(self) -> bool:
        return bool(
            (self.gains == 1).all() and not self.outliers.volumes.any() and (self.transforms == np.eye(4)).all()
        )

    def filled(self, volumes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Acquired volumes over their gains, with lost samples interpolated so that they spoil no later step."""
        damaged = self.outliers.volumes

        def fill(index: int, volume: np.ndarray) -> np.ndarray:
            volume = volume / np.float32(self.gains[index]) if self.gains[index] != 1 else volume
            return _interpolated(volume, self._lost(index), self.grid.slice_axis) if damaged[index] else volume

        return _each(fill, volumes) if damaged.any() else map(fill, count(), volumes)

    def moved(self, volumes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The volumes in the reference pose."""

        def move(index: int, volume: np.ndarray) -> np.ndarray:
            if (self.transforms[index] == np.eye(4)).all():
                return volume
            return np.maximum(resample(volume, self.transforms[index]), 0)

        return _each(move, volumes) if (self.transforms != np.eye(4)).any() else iter(volumes)

    def predict_lost(self, scan: Scan) -> np.ndarray:
        """Replace the moved scan's lost samples by the prediction from their shells.

        Returns (V,) the share of each voxel's samples that those were, or 1 if they leave too few for a tensor.
        """
        if self.is_none:
            return np.zeros(len(scan.signal), np.float32)
        voxels, shape = np.argwhere(scan.mask).T.astype(np.float32), np.array(scan.mask.shape)[:, None]
        lost = np.zeros(scan.signal.shape[::-1], bool)
        for index in np.flatnonzero(self.outliers.volumes | (self.transforms != np.eye(4)).any(axis=(1, 2))).tolist():
            transform = self.transforms[index].astype(np.float32)
            places = transform[:3, :3] @ voxels + transform[:3, 3:]
            lost[index] = ((places < -_BEYOND_EDGE) | (places > shape - 1 + _BEYOND_EDGE)).any(axis=0)
            if self.outliers.volumes[index]:
                weights = ndimage.map_coordinates(self._lost(index), places, np.float32, order=1, mode="nearest")
                lost[index] |= weights > _LOST_WEIGHT
        for shell in np.flatnonzero(scan.gradients.counts > 1):
            members = np.flatnonzero(scan.gradients.shell == shell)
            rows = np.flatnonzero(lost[members].any(axis=0))
            if len(rows):
                some = scan.signal[:: len(scan.signal) // 4000 + 1, members]
                inverse = precision(some, scan.gradients.directions[members], scan.gradients.shells[shell])
                signal = scan.signal[np.ix_(rows, members)]
                impute(signal, lost[np.ix_(members, rows)].T, inverse)
                scan.signal[np.ix_(rows, members)] = signal
        b0 = scan.gradients.b0
        too_few = ((~lost[~b0]).sum(axis=0) < MIN_DIRECTIONS) | lost[b0].all(axis=0)
        return np.where(too_few, 1, lost.mean(axis=0, dtype=np.float32))

    def _lost(self, index: int) -> np.ndarray:
        return self.outliers.lost(index, self.grid.shape, self.grid.slice_axis)


def _interpolated(volume: np.ndarray, lost: np.ndarray, axis: int) -> np.ndarray:
    """Gaps filled from their edges, mostly from the slices on either side."""
    result, known = np.where(lost, 0, volume), ~lost
    filters = [gaussian(length, _ACROSS if each == axis else _WITHIN) for each, length in enumerate(volume.shape)]
    while known.any() and not known.all():
        total, weight = separable(result, filters), separable(known.astype(np.float32), filters)
        reached = ~known & (weight > 1e-3)
        result[reached], known = total[reached] / weight[reached], known | reached
    return result


def _each(function: Callable[[int, np.ndarray], np.ndarray], volumes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """`function(index, volume)` on all threads, holding only a few volumes at a time."""
    numbered = enumerate(volumes)
    while batch := list(islice(numbered, _AT_ONCE * threads.available())):
        with threadpool_limits(1):
            done = threads.each(function, *zip(*batch, strict=True))
        yield from done
