"""Gibbs ringing removed by local subvoxel shifts (Kellner et al., 2016).

Each line of a slice is sampled at several shifts, and interpolated back to its voxels. The paper keeps the one shift at
which the line beside a voxel varies least. Here the shifts are averaged, with weights that fall steeply with that
variation: it needs fewer shifts, and ends nearer to the truth, since noise no longer picks among near equals.

A line changes so smoothly with the shift that all the trials are mixtures of a few filtered copies, so one matrix
product takes the place of their Fourier transforms.
"""

from functools import cache

import numpy as np
from scipy import fft
from threadpoolctl import threadpool_limits

from kqfold import threads
from kqfold.data.grid import Grid
from kqfold.data.images import BLOCK
from kqfold.jit import njit

SHIFTS = np.arange(-6, 7, dtype="f4") / 13  # spread evenly over a voxel; more of them lower the error by under 1%
COPIES = 5  # they give every shifted line to about 1e-3 of its finest detail
REACH = 4  # variation is summed over the three steps between the first and the fourth voxel on either side
STEEPNESS = 4  # the power by which a shift's weight falls; 1 leaves ringing, and 8 nears the paper's choice of one
FLAT = np.float32(1e-6)  # variation, as a share of the slice's range, that is only rounding
LINES = 32  # at a time, so that their copies stay in cache


def remove_gibbs(dense: np.ndarray, mask: np.ndarray, grid: Grid) -> None:
    """Remove ringing from (X, Y, Z, N) in place, in the acquired slices that hold brain."""
    planes = np.moveaxis(dense, (grid.slice_axis, 3), (0, 1))

    def clean(images: np.ndarray) -> None:
        images[:] = [unring(image) for image in np.ascontiguousarray(images)]

    with_brain, firsts = np.unique(np.nonzero(mask)[grid.slice_axis]), range(0, dense.shape[3], BLOCK)
    with threadpool_limits(1):
        threads.each(clean, (planes[index, first : first + BLOCK] for first in firsts for index in with_brain))


def unring(image: np.ndarray) -> np.ndarray:
    """One float32 slice. It is split into what is sharp along either axis, and each part is treated along its own."""
    level, scale = image.mean(), np.ptp(image)
    if not scale:
        return image
    image = (image - level) / scale
    down = fft.irfft2(fft.rfft2(image) * _share_down(*image.shape), image.shape)
    return np.asarray(np.maximum((_unring_columns(down) + _unring_columns((image - down).T).T) * scale + level, 0))


@cache
def _share_down(rows: int, columns: int) -> np.ndarray:
    """(rows, columns // 2 + 1) the part of each frequency that is treated down the columns."""
    frequencies = np.meshgrid(fft.fftfreq(rows), fft.rfftfreq(columns), indexing="ij")
    smooth_down, smooth_across = 1 + 1e-9 + np.cos(2 * np.pi * np.stack(frequencies))
    return np.asarray(smooth_across / (smooth_down + smooth_across), np.float32)


@cache
def _copies(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Mixtures (shifts, COPIES), and filters (COPIES x (size + 2 REACH), size) whose output wraps round."""
    kernels = fft.irfft(np.exp(2j * np.pi * np.outer(SHIFTS, fft.rfftfreq(size))), size)
    mixtures = np.linalg.svd(kernels)[0][:, :COPIES]
    offsets = (np.arange(-REACH, size + REACH)[:, None] - np.arange(size)) % size
    filters = (mixtures.T @ kernels)[:, offsets].reshape(-1, size)
    return mixtures.astype("f4", "C"), filters.astype("f4", "C")


def _unring_columns(image: np.ndarray) -> np.ndarray:
    mixtures, filters = _copies(len(image))
    result = np.empty(image.shape, np.float32)
    _average_shifts((filters @ image).reshape(COPIES, -1, image.shape[1]), mixtures, SHIFTS, result)
    return result


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _average_shifts(copies: np.ndarray, mixtures: np.ndarray, shifts: np.ndarray, result: np.ndarray) -> None:
    """From copies (COPIES, size + 2 REACH, lines) to the result (size, lines)."""
    _, padded, lines = copies.shape
    # The buffers are flat, with LINES values a row, so that every loop is one long run of vector instructions.
    block = np.empty((COPIES + 4, padded * LINES), np.float32)
    line, step, total, weights = block[COPIES], block[COPIES + 1], block[COPIES + 2], block[COPIES + 3]
    for first in range(0, lines, LINES):
        width = min(LINES, lines - first)
        block[:] = 0
        for copy in range(COPIES):
            for row in range(padded):
                source, target = copies[copy, row, first:], block[copy, row * LINES :]
                for k in range(width):
                    target[k] = source[k]
        for index, shift in enumerate(shifts):
            for i in range(len(line)):
                mixed = np.float32(0)
                for copy in range(COPIES):
                    mixed += mixtures[index, copy] * block[copy, i]
                line[i] = mixed
            for i in range(len(line) - LINES):
                step[i] = abs(line[i + LINES] - line[i])
            own, beyond = line[REACH * LINES :], line[(REACH - 1 if shift > 0 else REACH + 1) * LINES :]
            for i in range(len(result) * LINES):
                before = step[i] + step[i + LINES] + step[i + 2 * LINES]
                after = step[i + 5 * LINES] + step[i + 6 * LINES] + step[i + 7 * LINES]
                weight = np.float32(1) / (min(before, after) + FLAT) ** STEEPNESS
                total[i] += weight * (own[i] + abs(shift) * (beyond[i] - own[i]))
                weights[i] += weight
        for i in range(len(result) * LINES):
            total[i] /= weights[i]
        for row in range(len(result)):
            source, target = total[row * LINES :], result[row, first:]
            for k in range(width):
                target[k] = source[k]
