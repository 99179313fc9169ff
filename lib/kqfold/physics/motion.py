"""A quick measure of head motion for quality control. `physics.preprocess` is what corrects it.

Each volume is fitted to the mean of its shell by Gauss-Newton steps, on a few thousand coarse voxels.
"""

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial.transform import Rotation

from kqfold.data.gradients import Gradients
from kqfold.data.grid import NEIGHBOUR_MM, Grid
from kqfold.data.scan import Scan
from kqfold.data.tensors import design_matrix

MIN_EXTENT_MM = 30.0  # a thinner slab can't show motion through its slices
MIN_DIRECTIONS = 12  # in a shell, to tell motion from the contrast between directions

_COARSE_MM = 3.0  # at most: on a coarser grid the folds of the cortex blur away
_POINTS = 3000
_STEPS = 8


def shows_motion(mask: np.ndarray, grid: Grid) -> bool:
    """Whether the mask is a volume of neighbouring voxels, thick enough for a rigid fit."""
    extent = (np.ptp(np.argwhere(mask), axis=0) + 1) * grid.voxel_size
    return bool(extent.min() >= MIN_EXTENT_MM and grid.voxel_size.max() <= NEIGHBOUR_MM)


def estimate_motion(scan: Scan) -> np.ndarray:
    """(N, 6) each volume's shift in mm and rotation vector in radians, from the median pose of its shell.

    They are along the grid's axes and about the brain's centre, and NaN where they can't be measured.
    """
    poses = np.full((len(scan.gradients), 6), np.nan)
    if not shows_motion(scan.mask, scan.grid):
        return poses
    volumes, cover, spacing = _coarse(scan)
    # Nothing is known outside the mask, so keep clear of its edge.
    points = np.argwhere(ndimage.binary_erosion(cover > 0.5, iterations=2))
    if len(points) < 200:
        return poses
    points = points[np.sort(np.random.default_rng(0).permutation(len(points))[:_POINTS])]
    for shell in np.flatnonzero(scan.gradients.counts > 1):
        members = scan.gradients.shell == shell
        found = _align(volumes[members], points, spacing)
        found -= contrast_bias(found, scan.gradients.select(members))
        poses[members] = found - np.median(found, axis=0)
    return poses


def contrast_bias(poses: np.ndarray, shell: Gradients) -> np.ndarray:
    """(n, 6) the part of one shell's poses, in the order of acquisition, that comes of contrast and not of motion.

    Bundles light up as the gradient turns, which looks like a motion that depends on direction as a tensor does.
    A head drifts and now and then jumps, so the dependence is fitted to successive differences, less the large ones.
    """
    if shell.b0.any() or len(shell) < MIN_DIRECTIONS:
        return np.zeros(poses.shape)
    design = design_matrix(Gradients.of(np.ones(len(shell)), shell.directions))[:, :6]
    design -= design.mean(axis=0)
    steps, jumps = np.diff(design, axis=0), np.diff(poses, axis=0)
    typical = np.median(np.abs(jumps), axis=0) + 1e-12
    fit = np.zeros((6, 6))
    for _ in range(5):
        misfit = np.linalg.norm((jumps - steps @ fit) / typical, axis=1, keepdims=True)
        weights = 1 / (1 + (misfit / (2 * np.median(misfit) + 1e-12)) ** 2)
        fit = np.linalg.lstsq(steps * weights, jumps * weights, rcond=1e-3)[0]
    return np.asarray(design @ fit)


def _coarse(scan: Scan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(N, x, y, z) block means of the brain's voxels, the share of brain under each, and their spacing."""
    step = np.maximum(_COARSE_MM // scan.grid.voxel_size, 1).astype(int)
    voxels = np.argwhere(scan.mask)
    blocks = (voxels - voxels.min(axis=0)) // step + 1
    shape = blocks.max(axis=0) + 2
    entries = (np.ravel_multi_index(blocks.T, shape), np.arange(len(blocks)))
    pool = sparse.csr_array((np.full(len(blocks), 1 / step.prod(), np.float32), entries), (shape.prod(), len(blocks)))
    cover = pool.sum(axis=1)
    means = pool @ scan.signal
    means /= np.maximum(cover, 1e-6)[:, None]
    return means.T.reshape(-1, *shape), cover.reshape(shape), scan.grid.voxel_size * step


def _align(volumes: np.ndarray, points: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """(n, 6) poses of one shell's volumes, judged at (P, 3) voxel indices."""
    volumes /= max(volumes.max(), 1e-30)
    centre = points.mean(axis=0)
    arms = (points - centre) * spacing
    mean = volumes.mean(axis=0)
    slope = np.stack(np.gradient(mean, *spacing), axis=-1)[tuple(points.T)]
    level = mean[tuple(points.T)]
    # The last two columns absorb a volume's gain and offset.
    jacobian = np.column_stack([slope, np.cross(arms, slope), level, np.ones(len(points))])
    products = np.einsum("pi,pj->pij", jacobian, jacobian).reshape(len(points), -1)
    poses = np.zeros((len(volumes), 6))
    for _ in range(_STEPS):
        turns = Rotation.from_rotvec(poses[:, 3:]).as_matrix()
        places = (turns @ arms.T + poses[:, :3, None]) / spacing[:, None] + centre[:, None]
        seen = np.array(
            [ndimage.map_coordinates(v, p, order=1, mode="nearest") for v, p in zip(volumes, places, strict=True)]
        )
        seen *= np.median(level) / np.maximum(np.median(seen, axis=1, keepdims=True), 1e-9)
        residual = seen - np.median(seen, axis=0)
        # White matter differs between directions without moving, and a dropped slice is no motion either.
        variance = np.median(residual**2, axis=0)
        variance += np.median(variance) + 1e-12
        weights = 1 / (variance + residual**2 / 16)
        normal = (weights @ products).reshape(-1, 8, 8)
        poses -= (np.linalg.pinv(normal, hermitian=True) @ ((weights * residual) @ jacobian)[..., None])[:, :6, 0]
        poses -= np.median(poses, axis=0)
    return poses
