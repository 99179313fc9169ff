"""Registration of a scan's coarse volumes: within a shell to a model's prediction, and between shells by their edges.

A pose is a (4, 4) matrix, in mm along the grid's axes and about the brain's centre. It takes a point of the
reference to where a volume shows it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from kqfold.preprocess.coarse import CoarseGrid
from kqfold.preprocess.splines import coefficients, sample, separable
from kqfold.sphere import sh

RADIUS_MM = 50.0  # a typical voxel's distance from the centre, which puts turns and shifts on one scale

# Each level of a search: its smoothing in mm, its points, and for a shell its most Gauss-Newton steps.
_SHELL_LEVELS = ((7.0, 1500, 8), (3.5, 2500, 8), (1.5, 7000, 8))
_CONTRAST_LEVELS = ((6.0, 2000), (3.0, 3000), (1.0, 8000))
_KEPT = 0.05  # the least that a level's poses must improve some volume at the next
_LEAST_SEEN = 0.3  # of the points: poses under which the volumes share fewer have run away
_EDGES_AGREE = 14.0  # percent. Unrelated images give 8, and aligned ones 12 to 25: from here no broad search is needed
_SETTLED = 0.02  # of a level's smoothing: a smaller step ends it
_SHADING_MM = 5.0  # broader shading is divided out: a coil's stays still while the head moves
_FLOOR = 0.3  # of the brain's level, added to the local one so that the air's noise is not magnified
_RIM = 4  # coarse voxels at the brain's edge, where b=0 and weighted images show different edges
_STEP_MM = 0.25  # of finite differences


@dataclass(frozen=True, eq=False)
class Alignment:
    """One shell's volumes, against their mean."""

    poses: np.ndarray  # (n, 4, 4) affine
    improvement: np.ndarray  # (n,) the share of each volume's disagreement that its pose removes; 0 within `least_mm`


class Registration:
    def __init__(self, grid: CoarseGrid, mask: np.ndarray, support: np.ndarray) -> None:
        """`mask` and `support`, where any volume has a value, are on the coarse grid."""
        self.grid, self.mask = grid, mask
        self.to_voxels = np.diag([*1 / grid.spacing, 1])
        self.to_voxels[:3, 3] = np.argwhere(mask).mean(axis=0)
        # The brain's outline says most of its pose. Where one mask was cut out of every volume, that edge stays still.
        self.support = ~ndimage.binary_opening(~support, border_value=1) | mask
        clear = ndimage.binary_erosion(self.support, iterations=2, border_value=1)
        within = ndimage.binary_erosion(np.ones_like(mask), iterations=2)
        self.inner = self._points(ndimage.binary_erosion(mask, iterations=_RIM, border_value=1) & within)
        self.points = self._points(ndimage.binary_dilation(mask) & clear)
        self.measured = ndimage.binary_erosion(self.support)  # clear of that edge, and of the field of view's

    def distance(self, poses: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(...) the mean distance in mm between where two sets of (..., 4, 4) poses put the brain's points."""
        points = np.c_[self.points[:500], np.ones(len(self.points[:500]))]
        return np.asarray(np.linalg.norm((poses - others)[..., :3, :] @ points.T, axis=-2).mean(axis=-1))

    def align_shell(
        self,
        volumes: Sequence[np.ndarray],
        directions: np.ndarray | None,
        gaps: Sequence[np.ndarray | None],
        least_mm: float,
    ) -> Alignment:
        """Move each volume to what the others predict for it. `directions` is None at b=0, where poses are rigid.

        The model is a Gaussian process over directions, whose variance is each voxel's own: large in white matter,
        and small at the cortex and the ventricles. So the contrast between directions is not taken for movement.
        """
        count = len(volumes)
        poses, still = np.tile(np.eye(4), (count, 1, 1)), np.tile(np.eye(4), (count, 1, 1))
        if count == 1:
            return Alignment(poses, np.zeros(1))
        subspaces, family = _angular_subspaces(count, directions), _RIGID if directions is None else np.eye(12)
        flat = self._flattened(volumes, _SHADING_MM)
        is_still = False
        for level, (mm, size, steps) in enumerate(_SHELL_LEVELS):
            if is_still and level < len(_SHELL_LEVELS) - 1:
                continue
            points, smoothing = self.points[:size], self.grid.smoothing(mm)
            splines = [coefficients(volume, smoothing) for volume in flat]
            if level and not is_still:  # a broad level can wander in a thin or noisy scan
                poses = poses if self._improvement(splines, poses, points, gaps).max() > _KEPT else still
            for step in range(steps):
                values, seen, missing = self._sampled(splines, poses, points, gaps)
                if step < 2 - is_still:
                    jacobian = self._jacobian(splines, poses, points, family, values)
                change = _step(values * seen, seen, missing, jacobian, subspaces)[:, : len(family)] @ family
                change /= np.maximum(np.abs(change).max(axis=1, keepdims=True) / mm, 1)  # as far as the slopes hold
                poses = poses @ _pose(change) if directions is not None else rigid_part(poses @ _pose(change))
                if np.abs(change).max() < _SETTLED * mm:
                    break
            is_still = self.distance(poses, still).max() < _SHELL_LEVELS[-1][0]
        is_out = self.distance(poses, still) > least_mm
        return Alignment(
            poses, is_out * self._improvement(splines, poses, points, gaps) if is_out.any() else np.zeros(count)
        )

    def mean(self, volumes: Sequence[np.ndarray], poses: np.ndarray) -> np.ndarray:
        """The mean of some volumes, each brought back from its pose."""
        voxels = np.indices(self.mask.shape, float).reshape(3, -1).T
        transforms = self.to_voxels @ poses @ np.linalg.inv(self.to_voxels)
        moved = self.distance(poses, np.eye(4)) > self.grid.spacing.min() / 6  # less leaves the mean as sharp
        total = sum(
            sample(coefficients(volume), transform, voxels).reshape(volume.shape) if is_moved else volume
            for volume, transform, is_moved in zip(volumes, transforms, moved, strict=True)
        )
        return np.asarray(total / len(volumes), np.float32)

    def align_contrasts(self, fixed: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, float]:
        """The rigid pose of an image of another contrast, and the share by which it raises their agreement.

        Agreement is the squared cosine between the images' gradients (Haber and Modersitzki, 2006), since fluid is
        the brightest thing in one and the darkest in the other. The last level leaves out the brain's outline, which
        lies outside the fluid at b=0 and inside it elsewhere.
        """
        images = [np.log(image.clip(0) + _FLOOR) for image in self._flattened([fixed, moving], 2 * _SHADING_MM)]
        *broad, (mm, size) = _CONTRAST_LEVELS
        fine, still = self._edge_agreement(images, mm, self.inner[:size]), np.zeros(6)

        def search(score: Callable[[np.ndarray], float], start: np.ndarray, mm: float) -> np.ndarray:
            start = min(start, still, key=score)  # a broad level can wander where the next would not have
            return minimize(score, start, method="L-BFGS-B", options={"eps": 0.02 * mm, "ftol": 1e-4 * mm**2}).x

        found, before = still, min(fine(still), -1e-9)
        if before > -_EDGES_AGREE:
            for broad_mm, broad_size in broad:
                found = search(self._edge_agreement(images, broad_mm, self.points[:broad_size]), found, broad_mm)
        found = search(fine, found, mm)
        return _rigid(found), fine(found) / before - 1

    def _edge_agreement(
        self, images: Sequence[np.ndarray], mm: float, points: np.ndarray
    ) -> Callable[[np.ndarray], float]:
        smoothing, splines = self.grid.smoothing(mm), []
        for image in images:
            slopes = np.gradient(separable(image, smoothing), *self.grid.spacing.tolist())
            splines.append([coefficients(slope) for slope in slopes])
        fixed, moving = (np.array([sample(each, self.to_voxels, points) for each in slopes]) for slopes in splines)
        # Gradients weaker than the median count for little.
        fixed_floor, floor = (np.median((slopes**2).sum(axis=0)) + 1e-12 for slopes in (fixed, moving))
        fixed /= np.sqrt((fixed**2).sum(axis=0) + fixed_floor)

        def negated(parameters: np.ndarray) -> float:
            pose = _rigid(parameters)
            slopes = pose[:3, :3].T @ [sample(each, self.to_voxels @ pose, points) for each in splines[1]]
            return -100 * float(np.mean((slopes * fixed).sum(axis=0) ** 2 / ((slopes**2).sum(axis=0) + floor)))

        return negated

    def _points(self, region: np.ndarray) -> np.ndarray:
        """(P, 3) mm, in random order. They lie between voxels, so that interpolation favours no pose."""
        random = np.random.default_rng(0)
        voxels = random.permutation(np.argwhere(region if region.sum() > 200 else self.mask))
        return np.asarray(
            (voxels + random.uniform(-0.5, 0.5, voxels.shape) - self.to_voxels[:3, 3]) * self.grid.spacing
        )

    def _flattened(self, volumes: Sequence[np.ndarray], mm: float) -> list[np.ndarray]:
        """Each volume over its local level, and featureless where nothing was kept."""
        smoothing, flat = self.grid.smoothing(mm), []
        cover = separable(self.support.astype(np.float32), smoothing) + np.float32(1e-3)
        for volume in volumes:
            floor = _FLOOR * np.abs(volume[self.mask]).mean() + np.float32(1e-30)
            level = np.abs(separable(volume, smoothing)) / cover
            flat.append(np.where(self.support, volume, level) / (level + floor))
        return flat

    def _sampled(
        self, splines: Sequence[np.ndarray], poses: np.ndarray, points: np.ndarray, gaps: Sequence[np.ndarray | None]
    ) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
        """(n, P) values, (P,) the points in every volume's view, and by volume those in a gap, which take the mean."""
        transforms = self.to_voxels @ poses
        values = np.array([sample(*pair, points) for pair in zip(splines, transforms, strict=True)])
        places = transforms[:, :3, :3].astype("f4") @ points.T.astype("f4") + transforms[:, :3, 3:].astype("f4")
        voxels = np.ravel_multi_index(tuple(np.rint(places).astype(np.int32).swapaxes(0, 1)), self.mask.shape, "clip")
        missing = {index: gap.ravel()[voxels[index]] for index, gap in enumerate(gaps) if gap is not None and gap.any()}
        for index, inside in missing.items():
            values[index, inside] = np.delete(values[:, inside], index, axis=0).mean(axis=0)
        return values, self.measured.ravel()[voxels].all(axis=0), missing

    def _jacobian(
        self,
        splines: Sequence[np.ndarray],
        poses: np.ndarray,
        points: np.ndarray,
        family: np.ndarray,
        values: np.ndarray,
    ) -> np.ndarray:
        """How the mean image changes with each parameter, and with a gain and an offset. Some volumes stand for all."""
        chosen = range(0, len(splines), -(-len(splines) // 16))
        mean, transforms = values[list(chosen)].mean(axis=0), self.to_voxels @ poses
        ahead = [
            np.mean([sample(splines[index], transforms[index], points + step) for index in chosen], axis=0)
            for step in _STEP_MM * np.eye(3)
        ]
        slopes = (np.array(ahead) - mean).T / _STEP_MM
        affine = slopes[:, :, None] * np.c_[points / RADIUS_MM, np.ones(len(points))][:, None]
        return np.asarray(np.c_[affine.reshape(-1, 12) @ family.T, mean, np.ones(len(points))])

    def _improvement(
        self, splines: Sequence[np.ndarray], poses: np.ndarray, points: np.ndarray, gaps: Sequence[np.ndarray | None]
    ) -> np.ndarray:
        (before, _, _), (after, seen, _) = (
            self._sampled(splines, each, points, gaps) for each in (np.broadcast_to(np.eye(4), poses.shape), poses)
        )
        if seen.mean() < _LEAST_SEEN:
            return np.zeros(len(poses))
        before, after = ((values - values.mean(axis=0)) ** 2 for values in (before, after))
        spread = np.minimum(before.mean(axis=0), after.mean(axis=0))
        weights = seen / (spread + np.median(spread) + 1e-12)
        return np.asarray(1 - (after @ weights + 1e-9) / (before @ weights + 1e-9))


def rigid_part(poses: np.ndarray) -> np.ndarray:
    """The nearest rigid poses to (..., 4, 4) affine ones."""
    left, _, right = np.linalg.svd(poses[..., :3, :3])
    rigid = poses.copy()
    rigid[..., :3, :3] = left @ right
    return rigid


def _angular_subspaces(count: int, directions: np.ndarray | None) -> list[np.ndarray]:
    """Orthonormal (n, k) bases of the ways in which volumes can differ: as a tensor's do, and all other ways."""
    model = np.ones((count, 1)) if directions is None else sh.basis(directions, 2)
    basis = np.linalg.qr(np.c_[model, np.eye(count)])[0]
    return [part for part in np.split(basis, [1, model.shape[1]], axis=1)[1:] if part.size]


def _step(
    values: np.ndarray,
    seen: np.ndarray,
    missing: dict[int, np.ndarray],
    jacobian: np.ndarray,
    subspaces: Sequence[np.ndarray],
) -> np.ndarray:
    """(n, parameters) a Gauss-Newton step. The volumes share a Jacobian, so each subspace is solved apart."""

    def solved(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        weighted = jacobian.T * weights
        return np.asarray(-residuals @ weighted.T @ np.linalg.pinv(weighted @ jacobian, rtol=1e-9, hermitian=True))

    parts = [basis.T.astype("f4") @ values for basis in subspaces]
    variances = [np.mean(part**2, axis=0) for part in parts]
    floor = np.median(variances[-1]) + 1e-9  # no point is trusted beyond the typical noise
    weights = [seen / (variance + floor) for variance in variances]
    step = np.sum([basis @ solved(*pair) for basis, *pair in zip(subspaces, parts, weights, strict=True)], axis=0)
    for index, inside in missing.items():
        step[index] = solved(values[index] - values.mean(axis=0), weights[0] * ~inside)
    return np.asarray(step)


def _pose(parameters: np.ndarray) -> np.ndarray:
    """(n, 12) changes to the top three rows of the identity, in mm at RADIUS_MM -> (n, 4, 4)."""
    poses = np.tile(np.eye(4), (len(parameters), 1, 1))
    poses[:, :3] += parameters.reshape(-1, 3, 4) / [RADIUS_MM, RADIUS_MM, RADIUS_MM, 1]
    return poses


def _rigid(parameters: np.ndarray) -> np.ndarray:
    pose = np.eye(4)
    pose[:3] = np.c_[Rotation.from_rotvec(parameters[:3] / RADIUS_MM).as_matrix(), parameters[3:]]
    return pose


# (6, 12): small turns about each axis, and shifts along each, as parameters of `_pose`.
_RIGID = np.array(
    [np.c_[np.cross(np.eye(3), axis), np.zeros(3)].ravel() for axis in np.eye(3)]
    + [np.c_[np.zeros((3, 3)), axis].ravel() for axis in np.eye(3)]
)
