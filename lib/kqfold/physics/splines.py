"""Cubic-spline resampling of a volume. It gives what SciPy's `affine_transform` does, several times sooner."""

import numpy as np
from numba import njit
from scipy import ndimage

MARGIN = 8  # voxels of edge values around the volume, over which a spline's memory of the boundary dies away


def resample(volume: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """The float32 volume at the voxel indices to which (4, 4) `transform` takes each voxel's. Edges go on for ever."""
    coefficients = ndimage.spline_filter(np.pad(volume, MARGIN, mode="edge"), output=np.float32, mode="nearest")
    result = np.empty(volume.shape, np.float32)
    _evaluate(coefficients, np.ascontiguousarray(transform, float), result)
    return result


@njit(cache=True, nogil=True, fastmath=True)
def _evaluate(coefficients: np.ndarray, transform: np.ndarray, result: np.ndarray) -> None:
    _, rows, columns = coefficients.shape
    flat = coefficients.ravel()
    for x, y, z in np.ndindex(result.shape):
        i, along_x = _taps(transform[0], x, y, z, coefficients.shape[0])
        j, along_y = _taps(transform[1], x, y, z, rows)
        k, along_z = _taps(transform[2], x, y, z, columns)
        a = b = c = d = np.float32(0)
        for p in range(4):
            for q in range(4):
                start, weight = ((i + p) * rows + j + q) * columns + k, along_x[p] * along_y[q]
                # Unsigned indices spare numba its test for negative ones.
                a += weight * flat[np.uintp(start)]
                b += weight * flat[np.uintp(start + 1)]
                c += weight * flat[np.uintp(start + 2)]
                d += weight * flat[np.uintp(start + 3)]
        result[x, y, z] = a * along_z[0] + b * along_z[1] + c * along_z[2] + d * along_z[3]


@njit(inline="always", fastmath=True)
def _taps(row: np.ndarray, x: int, y: int, z: int, size: int) -> tuple[int, tuple[np.float32, ...]]:
    """Along one axis, the first of the four coefficients that bear on a point, and their B-spline weights."""
    place = min(max(row[0] * x + row[1] * y + row[2] * z + row[3] + MARGIN, 1.0), size - 3.0)
    whole = int(place)
    t, s = place - whole, 1 - place + whole
    inner, outer = np.float32(2 / 3 - t * t * (1 - t / 2)), np.float32(2 / 3 - s * s * (1 - s / 2))
    return whole - 1, (np.float32(s**3 / 6), inner, outer, np.float32(t**3 / 6))
