"""Give FODs a peak for each probable fibre, and none for an improbable one, with the least change.

The network's FOD is an average over those that the scan allows, so a fibre whose direction is uncertain is only a
shoulder in it, and a ripple may be no fibre at all. Its fibre head says which is which. Each wish is a linear
inequality on the coefficients, as is non-negativity, and cyclic projection (Kaczmarz's method) meets them all.
"""

from functools import cache

import numpy as np
from scipy.special import logit

from kqfold import threads
from kqfold.jit import njit
from kqfold.sphere import healpix, sh
from kqfold.sphere.peaks import FIBRE_SHARE

PROBABLE = 0.375  # a fibre is shown if so probable. That counts a missed one, which stops tracking, as 5/3 false ones
MAX_FIBRES = 4
APART = np.cos(np.radians(40))  # the nearest that two lobes of degree 8 lie and still have a peak each
# A direction holds a peak if it is higher than all of a ring around it, by a margin of the largest amplitude.
RING_RADIUS, RING_POINTS, RING_MARGIN = np.radians(24), 6, 0.08
# Of the largest amplitude: a fibre's peak is raised to just over what counts as one, and another lowered to just under.
SHOWN, HIDDEN = 1.25 * FIBRE_SHARE, 0.75 * FIBRE_SHARE
TOO_LARGE_TO_HIDE = 0.5  # lowering such a peak would cost more of the fit than a false peak does
GRID_NEIGHBOURS = 5  # a grid direction is a peak if it is above so many
SWEEPS, OVERSHOOT = 8, 1.5  # overshooting on non-negativity spares most of the sweeps that it would take
SETTLED = 0.01  # of the largest amplitude: a sweep that changes less in all is the last
CHUNK = 1024  # voxels a task


def with_fibre_peaks(fods: np.ndarray, fibre_logits: np.ndarray, strength: float = 1.0) -> np.ndarray:
    """(V, 45) FODs of the same density that are non-negative on the HEALPix grid, with the fibres as their peaks.

    Args:
        fods: (V, 45), in any units.
        fibre_logits: (V, 45) SH series of the logit that a fibre lies near each direction.
        strength: from 1 down to 0, at which no fibre is probable enough and the FODs are only made non-negative.
    """
    result, logits = np.array(fods, np.float32, order="C"), np.ascontiguousarray(fibre_logits, np.float32)
    least, tables = float(logit(PROBABLE**strength)), _tables()

    def run(first: int) -> None:
        _shape(result[first : first + CHUNK], logits[first : first + CHUNK], least, *tables)

    threads.each(run, range(0, len(result), CHUNK))
    return result


@cache
def _tables() -> tuple[np.ndarray, ...]:
    """The grid's SH basis (384, 45) and its transpose, cosines (384, 384), neighbours, and each ring's constraints."""
    grid = healpix.hemisphere()
    basis, cosines = sh.basis(grid), np.abs(grid @ grid.T)
    neighbours = np.argsort(-cosines, axis=1, kind="stable")[:, 1 : GRID_NEIGHBOURS + 1]
    tangents = np.linalg.svd(grid[:, None])[2][:, 1:]
    turns = 2 * np.pi * np.arange(RING_POINTS) / RING_POINTS
    rings = np.cos(RING_RADIUS) * grid[:, None] + np.sin(RING_RADIUS) * np.c_[np.cos(turns), np.sin(turns)] @ tangents
    tables = basis, basis.T, cosines, basis[:, None] - sh.basis(rings)
    return *(np.ascontiguousarray(table, np.float32) for table in tables), np.ascontiguousarray(neighbours)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
def _shape(
    fods: np.ndarray,
    logits: np.ndarray,
    least_logit: float,
    basis: np.ndarray,
    synthesis: np.ndarray,
    cosines: np.ndarray,
    above_ring: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    amplitudes, log_odds = np.empty(len(basis), np.float32), np.empty(len(basis), np.float32)
    for voxel in range(len(fods)):
        fod = fods[voxel]
        if not fod[0] > 0:
            fod[:] = 0
            continue
        _sample(logits[voxel], synthesis, log_odds)
        fibres = _probable_fibres(log_odds, least_logit, cosines)
        top = _sample(fod, synthesis, amplitudes)
        for _ in range(SWEEPS):
            moved = 0.0
            for point in range(len(basis)):
                height = amplitudes[point]
                if height < 0:
                    moved += _move(fod, basis[point], OVERSHOOT * max(-_dot(fod, basis[point]), 0))
                elif (
                    len(fibres)
                    and log_odds[point] < least_logit
                    and HIDDEN * top < height < TOO_LARGE_TO_HIDE * top
                    and _is_peak(amplitudes, point, neighbours)
                ):
                    moved += _move(fod, basis[point], min(HIDDEN * top - _dot(fod, basis[point]), 0))
            for fibre in fibres:
                moved += _move(fod, basis[fibre], max(SHOWN * top - _dot(fod, basis[fibre]), 0))
                for ring in range(RING_POINTS):
                    row = above_ring[fibre, ring]
                    moved += _move(fod, row, max(RING_MARGIN * top - _dot(fod, row), 0))
            top = _sample(fod, synthesis, amplitudes)
            if moved < SETTLED * top:
                break
        # What is still negative goes by shrinking the FOD towards its mean, which moves no peak.
        mean, lowest = fod[0] * basis[0, 0], 0.0
        for point in range(len(basis)):
            lowest = min(lowest, amplitudes[point])
        for k in range(1, len(fod)):
            fod[k] *= mean / (mean - lowest)


@njit(cache=True)
def _probable_fibres(log_odds: np.ndarray, least_logit: float, cosines: np.ndarray) -> np.ndarray:
    """Grid indices: the most probable direction, then each time the most probable that lies APART from those."""
    left, fibres = log_odds.copy(), np.empty(MAX_FIBRES, np.int64)
    for count in range(MAX_FIBRES):
        best = fibres[count] = left.argmax()
        if not left[best] >= least_logit:
            return fibres[:count]
        for point in range(len(left)):
            if cosines[best, point] > APART:
                left[point] = -np.inf
    return fibres


@njit(cache=True, fastmath=True)
def _sample(series: np.ndarray, synthesis: np.ndarray, values: np.ndarray) -> float:
    """Fill `values` with the series on the grid, and return the largest."""
    values[:] = 0
    for k in range(0, len(series), 3):  # three at a time, for a third of the loads and stores
        for point in range(len(values)):
            values[point] += (
                series[k] * synthesis[k, point]
                + series[k + 1] * synthesis[k + 1, point]
                + series[k + 2] * synthesis[k + 2, point]
            )
    top = values[0]
    for point in range(len(values)):
        top = max(top, values[point])
    return top


@njit(cache=True)
def _is_peak(amplitudes: np.ndarray, point: int, neighbours: np.ndarray) -> bool:
    highest = amplitudes[point]
    for k in range(GRID_NEIGHBOURS):
        highest = max(highest, amplitudes[neighbours[point, k]])
    return bool(highest == amplitudes[point])


@njit(cache=True, fastmath=True)
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for k in range(len(first)):
        total += first[k] * second[k]
    return float(total)


@njit(cache=True, fastmath=True)
def _move(fod: np.ndarray, row: np.ndarray, change: float) -> float:
    """Add `change` to `row @ fod`, by the shortest step that keeps the density, and return its size."""
    if change == 0:
        return 0.0
    step = np.float32(change / (_dot(row, row) - row[0] ** 2))
    for k in range(1, len(row)):
        fod[k] += step * row[k]
    return abs(change)
