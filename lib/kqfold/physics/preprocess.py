"""Rigid motion correction of raw scans, by SimpleITK. See also `denoise` and `gibbs`."""

from itertools import repeat

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from kqfold import threads
from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.images import BLOCK
from kqfold.data.masking import local_levels
from kqfold.errors import InputError
from kqfold.physics.motion import MIN_EXTENT_MM, contrast_bias, shows_motion
from kqfold.physics.splines import resample

_REGISTRATION_MM = 3.0  # volumes are thinned to about this spacing
_SHADING_MM = 12.0  # shading broader than this is divided out
_DETAIL_MM = 4.0  # and between shells, whose broad contrast differs too, all but this fine detail
_BRIGHTEST = 2.5  # times the local level: eyes and fluid are clipped there
_SAMPLES = 10_000  # points in the brain; mutual information takes five times as many
_MARGIN_MM = 6.0  # around the brain, so that its edge takes part


def correct_motion(
    dense: np.ndarray, mask: np.ndarray, grid: Grid, gradients: Gradients
) -> tuple[Gradients, np.ndarray]:
    """Move each volume of (X, Y, Z, N), in place, to where the head was in the first b=0 volume.

    Returns the gradients as the head felt them, and (N, 4, 4) world transforms from that first pose to each volume's.
    """
    if not shows_motion(mask, grid):
        raise InputError(
            f"Motion correction needs {MIN_EXTENT_MM:g} mm of brain along each axis, in neighbouring slices, but the "
            f"scan has {grid}. Remove motion from preprocess."
        )
    aligner = _Aligner(mask, grid)
    poses = np.zeros((len(gradients), 4, 4))
    # Contrast is alike within a shell, so its volumes go to their own mean, and only that mean to b=0's.
    for shell in range(len(gradients.shells)):
        members = np.flatnonzero(gradients.shell == shell)
        thinned = threads.each(aligner.thinned, (dense[..., index] for index in members))
        found, mean = aligner.align_shell(aligner.flattened(thinned, _SHADING_MM), gradients.select(members))
        poses[members] = [aligner.matrix(pose) for pose in found]
        if shell == 0:
            b0 = mean
        else:
            poses[members] = poses[members] @ aligner.matrix(aligner.align_means(b0, mean))
    poses = poses @ np.linalg.inv(poses[np.argmax(gradients.b0)])

    def moved(volume: np.ndarray, pose: np.ndarray) -> np.ndarray:
        if np.allclose(pose, np.eye(4), atol=1e-6):
            return volume
        return np.maximum(resample(volume, np.linalg.inv(grid.affine) @ pose @ grid.affine), 0)

    for first in range(0, len(poses), BLOCK):
        volumes = np.moveaxis(dense, 3, 0)[first : first + BLOCK]
        volumes[:] = threads.each(moved, volumes, poses[first : first + BLOCK])
    return Gradients.of(gradients.bvals, np.einsum("nji,nj->ni", poses[:, :3, :3], gradients.directions)), poses


class _Aligner:
    """Rigid registration of the volumes of one scan. A pose is three angles and a shift, about the brain's centre."""

    def __init__(self, mask: np.ndarray, grid: Grid) -> None:
        self.grid = grid
        self.step = np.maximum(_REGISTRATION_MM // grid.voxel_size, 1).astype(int)
        self.centre = (grid.affine @ [*np.argwhere(mask).mean(axis=0), 1])[:3].tolist()
        self.coarse = tuple(slice(None, None, n) for n in self.step)
        self.spacing = grid.voxel_size * self.step
        self.brain = mask[self.coarse]
        self.region = self._image(
            (ndimage.distance_transform_edt(~self.brain, self.spacing) <= _MARGIN_MM).astype("u1")
        )

    def thinned(self, volume: np.ndarray) -> np.ndarray:
        return np.array(ndimage.uniform_filter(volume, self.step)[self.coarse])

    def flattened(self, volumes: list[np.ndarray], reach_mm: float) -> list[sitk.Image]:
        """Thinned volumes over their local level: a coil's shading stays still while the head moves, and misleads."""
        [level] = local_levels([np.mean(volumes, axis=0)], self.brain, reach_mm / self.spacing)
        return [self._image(np.clip(volume / level, 0, _BRIGHTEST).astype(np.float32)) for volume in volumes]

    def align_shell(self, volumes: list[sitk.Image], shell: Gradients) -> tuple[np.ndarray, sitk.Image]:
        """(n, 6) poses against the volumes' mean, and that mean. A second pass has a sharper mean to aim at."""
        poses = np.zeros((len(volumes), 6))
        for _ in range(2 if len(volumes) > 1 else 0):
            poses = np.array(threads.each(self.register, repeat(self._mean(volumes, poses)), volumes, poses))
            poses -= contrast_bias(poses, shell)
        return poses, self._mean(volumes, poses)

    def align_means(self, b0: sitk.Image, mean: sitk.Image) -> np.ndarray:
        """(6,) a shell's pose against b=0's. The mask that picks out detail fits the shell only once it has moved."""
        pose = np.zeros(6)
        for _ in range(3):
            arrays = (sitk.GetArrayFromImage(image).T for image in (b0, self._mean([mean], pose[None])))
            [fixed], [moving] = (self.flattened([array], _DETAIL_MM) for array in arrays)
            pose += self.register(fixed, moving, np.zeros(6), alike=False)
        return pose

    def register(self, fixed: sitk.Image, moving: sitk.Image, start: np.ndarray, alike: bool = True) -> np.ndarray:
        """The pose that takes points of `fixed` to `moving`; by mutual information unless their contrast is alike."""
        transform = self._transform(start)
        method = sitk.ImageRegistrationMethod()
        method.SetNumberOfWorkUnits(1)  # sums then come in one order, so results repeat
        if alike:
            method.SetMetricAsCorrelation()
        else:
            method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricFixedMask(self.region)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(min(1.0, _SAMPLES * (1 if alike else 5) / self.brain.sum()), seed=1)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(1.0, 0.02, 100, gradientMagnitudeTolerance=1e-12)
        method.SetOptimizerScales([50.0**2] * 3 + [1.0] * 3)  # a radian moves a typical voxel 50 mm
        method.SetInitialTransform(transform, inPlace=True)
        method.Execute(fixed, moving)
        return np.array(transform.GetParameters())

    def matrix(self, pose: np.ndarray) -> np.ndarray:
        """(4, 4) a pose as a world transform."""
        transform, matrix = self._transform(pose), np.eye(4)
        matrix[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
        matrix[:3, 3] = transform.TransformPoint((0.0, 0.0, 0.0))
        return matrix

    def _transform(self, pose: np.ndarray) -> sitk.Euler3DTransform:
        return sitk.Euler3DTransform(self.centre, *pose[:3].tolist(), pose[3:].tolist())

    def _mean(self, volumes: list[sitk.Image], poses: np.ndarray) -> sitk.Image:
        first, *others = (
            sitk.Resample(volume, self._transform(pose), useNearestNeighborExtrapolator=True)
            for volume, pose in zip(volumes, poses, strict=True)
        )
        return sum(others, first) * (1 / len(volumes))

    def _image(self, array: np.ndarray) -> sitk.Image:
        image = sitk.GetImageFromArray(array.T)
        image.SetSpacing(self.spacing.tolist())
        image.SetDirection((self.grid.affine[:3, :3] / self.grid.voxel_size).ravel().tolist())
        image.SetOrigin(self.grid.affine[:3, 3].tolist())
        return image
