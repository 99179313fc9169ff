"""Gibbs ringing removed by local subvoxel shifts (Kellner et al., 2016), in the two-sided form that DIPY has.

Each line of a slice is tried at many shifts. A voxel is interpolated between the shift forwards and the shift backwards
at which the line beside it varies least. A line changes so smoothly with the shift that all the trials are mixtures of
a few filtered copies, so one matrix product takes the place of their Fourier transforms.
"""

from functools import cache

import numpy as np
from scipy import fft
from threadpoolctl import threadpool_limits

from kqfold import threads
from kqfold.data.grid import Grid
from kqfold.data.images import BLOCK
from kqfold.jit import njit

# (2, steps) in voxels, as DIPY's. Longer steps leave more ringing.
SHIFTS = np.outer([1, -1], np.linspace(0, 0.9, 46)).astype("f4")
COPIES = 8  # they give every shifted line to about 1e-4 of its finest detail
REACH = 3  # variation is summed over so many steps, on either side of a voxel
LINES = 32  # at a time, so that their copies stay in cache


def remove_gibbs(dense: np.ndarray, mask: np.ndarray, grid: Grid) -> None:
    """Remove ringing from (X, Y, Z, N) in place, in the acquired slices that hold brain."""
    planes = np.moveaxis(dense, (grid.slice_axis, 3), (0, 1))

    def clean(index: int) -> None:
        for first in range(0, dense.shape[3], BLOCK):
            images = planes[index, first : first + BLOCK]
            images[:] = [unring(image) for image in np.ascontiguousarray(images)]

    with threadpool_limits(1):
        threads.each(clean, np.unique(np.nonzero(mask)[grid.slice_axis]))


def unring(image: np.ndarray) -> np.ndarray:
    """One float32 slice. It is treated along each axis, and each result supplies what is sharp along its own."""
    treated = np.stack([_unring_columns(image), _unring_columns(image.T).T])
    return np.abs(fft.irfft2((fft.rfft2(treated) * _shares(*image.shape)).sum(axis=0), image.shape))


@cache
def _shares(rows: int, columns: int) -> np.ndarray:
    """(2, rows, columns // 2 + 1) the part of each frequency that goes to either axis."""
    down, across = np.meshgrid(fft.fftfreq(rows), fft.rfftfreq(columns), indexing="ij")
    smoothness = 1 + 1e-9 + np.cos(2 * np.pi * np.stack([across, down]))
    return np.asarray(smoothness / smoothness.sum(axis=0), np.float32)


@cache
def _copies(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Mixtures (2, steps, COPIES), and filters (COPIES x (size + 2 REACH), size) whose output wraps round."""
    kernels = fft.irfft(np.exp(2j * np.pi * np.outer(SHIFTS, fft.rfftfreq(size))), size)
    mixtures = np.linalg.svd(kernels)[0][:, :COPIES]
    offsets = (np.arange(-REACH, size + REACH)[:, None] - np.arange(size)) % size
    filters = (mixtures.T @ kernels)[:, offsets].reshape(-1, size)
    return mixtures.reshape(2, -1, COPIES).astype("f4", "C"), filters.astype("f4", "C")


def _unring_columns(image: np.ndarray) -> np.ndarray:
    mixtures, filters = _copies(len(image))
    level = image.mean(axis=0)  # taken out, so that rounding is relative to the variation
    copies = (filters @ (image - level)).reshape(COPIES, -1, image.shape[1])
    return np.asarray(_smoothest(copies, mixtures, SHIFTS) + level)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _smoothest(copies: np.ndarray, mixtures: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(COPIES, size + 2 REACH, lines) -> (size, lines): each voxel between its smoothest shift on either side."""
    _, padded, lines = copies.shape
    size = padded - 2 * REACH
    result = np.empty((size, lines), np.float32)
    # The buffers are flat, with LINES values a row, so that every loop is one long run of vector instructions.
    block = np.zeros((COPIES, padded * LINES), np.float32)
    line, step = np.empty(padded * LINES, np.float32), np.empty((padded - 1) * LINES, np.float32)
    least = np.empty(size * LINES, np.float32)
    values, distances = np.zeros((2, size * LINES), np.float32), np.zeros((2, size * LINES), np.float32)
    for first in range(0, lines, LINES):
        width = min(LINES, lines - first)
        for copy in range(COPIES):
            for row in range(padded):
                source, target = copies[copy, row, first:], block[copy, row * LINES :]
                for k in range(width):
                    target[k] = source[k]
        for side in range(2):
            value, chosen = values[side], distances[side]
            least[:] = np.inf
            for index in range(shifts.shape[1]):
                mixture, distance = mixtures[side, index], abs(shifts[side, index])
                for i in range(len(line)):
                    total = np.float32(0)
                    for copy in range(COPIES):
                        total += mixture[copy] * block[copy, i]
                    line[i] = total
                for i in range(len(step)):
                    step[i] = abs(line[i + LINES] - line[i])
                for i in range(len(least)):
                    before = step[i] + step[i + LINES] + step[i + 2 * LINES]
                    after = step[i + 3 * LINES] + step[i + 4 * LINES] + step[i + 5 * LINES]
                    variation = min(before, after)
                    if variation < least[i]:
                        least[i], value[i], chosen[i] = variation, line[i + REACH * LINES], distance
        for i in range(len(least)):
            share = distances[1, i] / max(distances[0, i] + distances[1, i], np.float32(1e-6))
            least[i] = values[1, i] + share * (values[0, i] - values[1, i])
        result[:, first : first + width] = least.reshape(size, LINES)[:, :width]
    return result
