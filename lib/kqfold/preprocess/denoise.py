"""Marchenko-Pastur PCA (Veraart et al., 2016).

DIPY and MRtrix3 centre a patch on every voxel. These patches overlap by half, which takes a small part of the time and
removes about as much noise.
"""

import itertools

import numpy as np
from threadpoolctl import threadpool_limits

from kqfold import threads
from kqfold.data.grid import Grid
from kqfold.errors import InputError
from kqfold.jit import njit
from kqfold.preprocess.noise import MIN_VOLUMES, noise_variance, patch_size

BATCH = 128  # patches held at once: enough to keep many threads busy, and 50 MB at 288 volumes


def checked_patch_size(grid: Grid, volumes: int) -> list[int]:
    """Refuse a scan that is too small to denoise."""
    size = patch_size(grid, volumes)
    if volumes < MIN_VOLUMES or size is None:
        raise InputError(
            f"Denoising needs {MIN_VOLUMES} volumes and more voxels than volumes, but the scan has {volumes} "
            f"volumes of {grid}. Leave out denoise."
        )
    return size


def patches(mask: np.ndarray, grid: Grid, volumes: int) -> list[tuple[slice, ...]]:
    """The patches that touch the mask, in C order."""
    spans = (
        [slice(start, start + k) for start in sorted({*range(0, n - k, (k + 1) // 2), n - k})]
        for n, k in zip(grid.shape, checked_patch_size(grid, volumes), strict=True)
    )
    return [box for box in itertools.product(*spans) if mask[box].any()]


def denoise(dense: np.ndarray, mask: np.ndarray, grid: Grid) -> None:
    """Denoise float32 (X, Y, Z, N) in place, in every patch that touches the mask."""
    depth = checked_patch_size(grid, dense.shape[3])[0]
    # Sums are held for one layer of patches only. A plane is written back once no later layer reads it.
    total, count = np.zeros((depth, *dense.shape[1:]), np.float32), np.zeros((*grid.shape, 1), np.float32)
    layers = [list(layer) for _, layer in itertools.groupby(patches(mask, grid, dense.shape[3]), lambda box: box[0])]
    starts = [layer[0][0].start for layer in layers]
    with threadpool_limits(1):
        for layer, (start, following) in zip(layers, itertools.pairwise([*starts, len(dense)]), strict=True):
            planes = np.arange(start, start + depth) % depth
            for first in range(0, len(layer), BATCH):
                boxes = layer[first : first + BATCH]
                for (x, y, z), patch in zip(boxes, threads.each(mppca, (dense[box] for box in boxes)), strict=True):
                    total[planes, y, z] += patch
                    count[x, y, z] += 1
            for done in range(start, following):
                np.divide(total[done % depth], count[done], out=dense[done], where=count[done] > 0)
                total[done % depth] = 0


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
