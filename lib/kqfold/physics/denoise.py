"""Marchenko-Pastur PCA (Veraart et al., 2016), by DIPY.

DIPY centres a patch on every voxel. Here it is handed patches that overlap by half, which takes a small part of the
time and removes about as much noise.
"""

import itertools

import numpy as np
from dipy.denoise.localpca import mppca
from scipy import ndimage

from kqfold.data.grid import NEIGHBOUR_MM, Grid
from kqfold.data.scan import Scan
from kqfold.errors import InputError

MIN_VOLUMES = 12  # with fewer, the components of signal leave none that are noise alone

_MIN_PATCH = 100  # voxels
_NOISE_VOLUMES = 30
_NOISE_PATCHES = 100


def denoise(dense: np.ndarray, mask: np.ndarray, grid: Grid) -> None:
    """Denoise (X, Y, Z, N) in place, in every patch that touches the mask."""
    size = _patch_size(grid, dense.shape[3])
    if dense.shape[3] < MIN_VOLUMES or size is None:
        raise InputError(
            f"Denoising needs {MIN_VOLUMES} volumes and more voxels than volumes, but the scan has {dense.shape[3]} "
            f"volumes of {grid}. Remove denoise from preprocess."
        )
    starts = [sorted({*range(0, n - k, (k + 1) // 2), n - k}) for n, k in zip(grid.shape, size, strict=True)]
    total, count = np.zeros(dense.shape, np.float32), np.zeros((*grid.shape, 1), np.float32)
    for corner in itertools.product(*starts):
        box = tuple(slice(start, start + k) for start, k in zip(corner, size, strict=True))
        if mask[box].any():
            total[box] += _mppca(dense[box])[0]
            count[box] += 1
    np.divide(total, count, out=dense, where=count > 0)


def noise_sigma(scan: Scan) -> float:
    """The median noise level of some patches inside the brain; NaN if there are too few volumes or voxels."""
    # The lowest b-values are furthest from the noise floor, where magnitude images seem less noisy than they are.
    volumes = np.argsort(scan.gradients.shell, kind="stable")[:_NOISE_VOLUMES]
    size = _patch_size(scan.grid, len(volumes))
    if len(volumes) < MIN_VOLUMES or size is None:
        return np.nan
    centres = np.argwhere(ndimage.minimum_filter(scan.mask, size, mode="constant"))
    if len(centres) == 0:
        return np.nan
    rows = scan.unmask(np.arange(len(scan.signal)))
    sigmas = []
    for centre in np.random.default_rng(0).permutation(centres)[:_NOISE_PATCHES]:
        box = tuple(slice(c - k // 2, c + k // 2 + 1) for c, k in zip(centre, size, strict=True))
        sigmas.append(_mppca(scan.signal[rows[box]][..., volumes])[1])
    return float(np.median(sigmas))


def _patch_size(grid: Grid, volumes: int) -> list[int] | None:
    """The smallest odd patch with more voxels than volumes, flat across slices that are few or far apart."""
    room = [n - 1 + n % 2 if mm <= NEIGHBOUR_MM else 1 for n, mm in zip(grid.shape, grid.voxel_size, strict=True)]
    for width in range(3, max(room) + 1, 2):
        size = [min(width, n) for n in room]
        if np.prod(size) > max(volumes, _MIN_PATCH):
            return size
    return None


def _mppca(patch: np.ndarray) -> tuple[np.ndarray, float]:
    """One patch, denoised, and its noise level."""
    if not np.ptp(patch, axis=(0, 1, 2)).any():
        return patch, 0.0
    radius = [k // 2 for k in patch.shape[:3]]
    denoised, sigma = mppca(patch.astype(float), patch_radius=radius, return_sigma=True)
    return denoised, float(sigma.flat[0])
