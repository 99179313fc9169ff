"""A scan's noise level, from the eigenvalues of its patches by the Marchenko-Pastur law (Veraart et al., 2016)."""

import numpy as np
from scipy import ndimage

from kqfold.data.grid import NEIGHBOUR_MM, Grid
from kqfold.data.scan import Scan

MIN_VOLUMES = 12  # with fewer, the components of signal leave none that are noise alone

_MIN_PATCH = 100  # voxels
_NOISE_VOLUMES = 30
_NOISE_PATCHES = 100


def noise_variance(eigenvalues: np.ndarray, voxels: int) -> float:
    """The mean of the most of a covariance's rising eigenvalues that spread no wider than those of noise would."""
    counts = np.arange(1, len(eigenvalues) + 1)
    means = np.cumsum(eigenvalues, dtype=float) / counts
    like_noise = eigenvalues - eigenvalues[0] <= 4 * np.sqrt(counts / voxels) * means
    return float(means[like_noise][-1]) if like_noise.any() else 0.0


def noise_sigma(scan: Scan) -> float:
    """The median noise level of some patches inside the brain; NaN if there are too few volumes or voxels."""
    # The lowest b-values are furthest from the noise floor, where magnitude images seem less noisy than they are.
    volumes = np.argsort(scan.gradients.shell, kind="stable")[:_NOISE_VOLUMES]
    size = patch_size(scan.grid, len(volumes))
    if len(volumes) < MIN_VOLUMES or size is None:
        return np.nan
    centres = np.argwhere(ndimage.minimum_filter(scan.mask, size, mode="constant"))
    if len(centres) == 0:
        return np.nan
    rows = scan.unmask(np.arange(len(scan.signal)))
    variances = []
    for centre in np.random.default_rng(0).permutation(centres)[:_NOISE_PATCHES]:
        box = tuple(slice(c - k // 2, c + k // 2 + 1) for c, k in zip(centre, size, strict=True))
        patch = scan.signal[rows[box].ravel()][:, volumes]
        variances.append(noise_variance(np.linalg.eigvalsh(np.cov(patch.T, bias=True)), len(patch)))
    return float(np.median(np.sqrt(variances)))


def patch_size(grid: Grid, volumes: int) -> list[int] | None:
    """The smallest odd patch with more voxels than volumes, flat across slices that are few or far apart."""
    room = [n - 1 + n % 2 if mm <= NEIGHBOUR_MM else 1 for n, mm in zip(grid.shape, grid.voxel_size, strict=True)]
    for width in range(3, max(room) + 1, 2):
        size = [min(width, n) for n in room]
        if np.prod(size) > max(volumes, _MIN_PATCH):
            return size
    return None
