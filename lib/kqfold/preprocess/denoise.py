"""Marchenko-Pastur PCA (Veraart et al., 2016).

DIPY and MRtrix3 centre a patch on every voxel. These patches overlap by half, which takes a small part of the time and
removes about as much noise.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from kqfold import threads
from kqfold.data.grid import Grid
from kqfold.errors import InputError
from kqfold.jit import njit
from kqfold.preprocess.noise import MIN_VOLUMES, noise_variance, patch_size


def checked_patch_size(grid: Grid, volumes: int) -> list[int]:
    """Refuse a scan that is too small to denoise."""
    size = patch_size(grid, volumes)
    if volumes < MIN_VOLUMES or size is None:
        raise InputError(
            f"Denoising needs {MIN_VOLUMES} volumes and more voxels than volumes, but the scan has {volumes} "
            f"volumes of {grid}. Leave out denoise."
        )
    return size


def denoise(dense: np.ndarray, mask: np.ndarray, grid: Grid) -> None:
    """Denoise float32 (X, Y, Z, N) in place, in every patch that touches the mask."""
    size = checked_patch_size(grid, dense.shape[3])
    xs, ys, zs = (
        [slice(start, start + k) for start in sorted({*range(0, n - k, (k + 1) // 2), n - k})]
        for n, k in zip(grid.shape, size, strict=True)
    )
    # Sums are held for one layer of patches only. A plane is written back once no later layer reads it.
    total, count = np.zeros((size[0], *dense.shape[1:]), np.float32), np.zeros((*grid.shape, 1), np.float32)
    with threadpool_limits(1):
        for x, following in zip(xs, [*(x.start for x in xs[1:]), len(dense)], strict=True):
            planes = np.arange(x.start, x.stop) % size[0]
            for y in ys:
                touching = [z for z in zs if mask[x, y, z].any()]
                for z, patch in zip(touching, threads.each(mppca, (dense[x, y, z] for z in touching)), strict=True):
                    total[planes, y, z] += patch
                    count[x, y, z] += 1
            for done in range(x.start, following):
                np.divide(total[done % size[0]], count[done], out=dense[done], where=count[done] > 0)
                total[done % size[0]] = 0


def mppca(patch: np.ndarray) -> np.ndarray:
    """A float32 patch (..., N) without the principal components that noise alone could have given."""
    voxels = patch.reshape(-1, patch.shape[-1])
    mean = voxels.mean(axis=0)
    scale = np.abs(centred := voxels - mean).max()
    if not scale:
        return patch
    centred /= scale
    values, vectors = _eigh(centred.T @ centred / len(voxels))
    edge = (1 + np.sqrt(len(values) / len(voxels))) ** 2 * noise_variance(values, len(voxels))
    kept = vectors[:, np.searchsorted(values, edge) :]
    return np.asarray(np.maximum(centred @ kept @ (scale * kept.T) + mean, 0).reshape(patch.shape))


@njit(cache=True, nogil=True)
def _eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Through numba, since numpy's would work in double precision, and SciPy's would hold up the other threads."""
    return np.linalg.eigh(matrix)
