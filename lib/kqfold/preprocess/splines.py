"""Cubic-spline interpolation of a volume. It gives what SciPy's `affine_transform` does, several times sooner."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import ndimage

from kqfold.jit import njit

MARGIN = 6  # coefficients beyond each face, where the volume's edge values go on


def separable(volume: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """A float32 volume times one (new length, old length) matrix along each axis, read in its own memory order."""
    order = np.argsort(-np.abs(volume.strides), kind="stable")
    steps = [slice(None, None, -1 if stride < 0 else 1) for stride in volume.strides]
    first, second, third = (np.ascontiguousarray(matrices[axis][:, steps[axis]], np.float32) for axis in order)
    stored = volume[tuple(steps)].transpose(order)
    result = second @ (first @ stored.reshape(len(stored), -1)).reshape(len(first), *stored.shape[1:])
    result = (result.reshape(-1, result.shape[2]) @ third.T).reshape(*result.shape[:2], -1)
    return np.asarray(result.transpose(np.argsort(order)))


@cache
def prefilter(length: int) -> np.ndarray:
    """(length + 2 MARGIN, length): takes values along one axis to their B-spline coefficients."""
    padded = np.pad(np.eye(length), [(4 * MARGIN, 4 * MARGIN), (0, 0)], mode="edge")
    matrix = ndimage.spline_filter1d(padded, axis=0, mode="nearest")[3 * MARGIN : -3 * MARGIN]
    return np.where(np.abs(matrix) > 1e-9, matrix, 0)  # denormal numbers would slow every product


def coefficients(volume: np.ndarray, filters: Sequence[np.ndarray] | None = None) -> np.ndarray:
    """The B-spline coefficients of a volume, after any `separable` filters."""
    matrices = [prefilter(length) for length in volume.shape]
    if filters:
        matrices = [matrix @ each for matrix, each in zip(matrices, filters, strict=True)]
    return np.ascontiguousarray(separable(volume, [np.where(np.abs(each) > 1e-9, each, 0) for each in matrices]))


def resample(volume: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """The float32 volume at the voxel indices to which (4, 4) `transform` takes each voxel's. Edges go on for ever."""
    result = np.empty(volume.shape, np.float32)
    _resample(coefficients(volume), np.ascontiguousarray(transform, float), result)
    return result


@njit(cache=True, nogil=True, fastmath=True)
def _resample(spline: np.ndarray, transform: np.ndarray, result: np.ndarray) -> None:
    flat = spline.ravel()
    for x, y, z in np.ndindex(result.shape):
        result[x, y, z] = _value(flat, spline.shape, transform, x, y, z)


@njit(cache=True, nogil=True, fastmath=True)
def sample(spline: np.ndarray, transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(P,) the spline's values where (4, 4) `transform` takes (P, 3) `points`, in voxel indices."""
    flat, result = spline.ravel(), np.empty(len(points), np.float32)
    for index in range(len(points)):
        result[index] = _value(flat, spline.shape, transform, points[index, 0], points[index, 1], points[index, 2])
    return result


@njit(inline="always", fastmath=True)
def _value(flat: np.ndarray, shape: tuple[int, ...], transform: np.ndarray, x: float, y: float, z: float) -> np.float32:
    i, along_x = _taps(transform, 0, x, y, z, shape[0])
    j, along_y = _taps(transform, 1, x, y, z, shape[1])
    k, along_z = _taps(transform, 2, x, y, z, shape[2])
    a = b = c = d = np.float32(0)
    for p in range(4):
        for q in range(4):
            start, weight = ((i + p) * shape[1] + j + q) * shape[2] + k, along_x[p] * along_y[q]
            # Unsigned indices spare numba its test for negative ones.
            a += weight * flat[np.uintp(start)]
            b += weight * flat[np.uintp(start + 1)]
            c += weight * flat[np.uintp(start + 2)]
            d += weight * flat[np.uintp(start + 3)]
    return a * along_z[0] + b * along_z[1] + c * along_z[2] + d * along_z[3]


@njit(inline="always", fastmath=True)
def _taps(
    transform: np.ndarray, axis: int, x: float, y: float, z: float, size: int
) -> tuple[int, tuple[np.float32, ...]]:
    """Along one axis, the first of the four coefficients that bear on a point, and their B-spline weights."""
    place = transform[axis, 0] * x + transform[axis, 1] * y + transform[axis, 2] * z + transform[axis, 3]
    place = min(max(place + MARGIN, 1.0), size - 3.0)
    whole = int(place)
    t, s = place - whole, 1 - place + whole
    inner, outer = np.float32(2 / 3 - t * t * (1 - t / 2)), np.float32(2 / 3 - s * s * (1 - s / 2))
    return whole - 1, (np.float32(s**3 / 6), inner, outer, np.float32(t**3 / 6))
