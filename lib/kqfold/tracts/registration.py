"""Registration of a scan's FA to an FA template: a search over head poses, an affine fit, then demons.

Only voxels inside the scan's mask count. Beyond it the scan says nothing, whether the head ends
there or only the field of view does, so a cut-off brain does not pull the template in after it.
"""

import itertools
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from kqfold import threads
from kqfold.tracts.volumes import Floats, Volume, move

FINEST_SPACING = 2.0  # mm; an average of many brains holds no finer detail
TISSUE_FA = 0.05  # a template's brain is where its FA exceeds this
ADULT_RADIUS = 55.0  # mm, root mean square; lengths below are for such a brain, and shrink with a smaller template
RIM = 4.0  # mm at the mask's edge, whose FA is not used
WARP_SMOOTHNESS = 4.0  # mm, the standard deviation of demons' regularising Gaussian

# A registration fails outside these limits, on the measures of `Quality`.
MIN_CORRELATION = 0.65
MIN_AFFINE_CORRELATION = 0.55  # a warp can flatter a wrong pose; twelve numbers cannot
MIN_OVERLAP = 0.35  # a thinner slab can match the template at several heights
SCALES = (0.6, 1.5)  # of the brain's size against the template's; outside them the fit or the header is wrong
MAX_VOXEL_MM = 8.0  # about the width of a tract

Pose = TypeVar("Pose", bound=sitk.Transform)


@dataclass(frozen=True)
class Quality:
    """How well a registration worked."""

    correlation: float  # of the scan's FA with the template's, after the warp
    affine_correlation: float  # the same before it
    overlap: float  # the share of the template's brain that lies in the scan's mask
    scales: tuple[float, ...]  # the affine's three stretches: scan over template
    obstacle: str | None = None  # why nothing was tried

    @property
    def failure(self) -> str | None:
        """Why the registration is not to be trusted, or None."""
        if self.obstacle:
            return self.obstacle
        if self.overlap < MIN_OVERLAP:
            return f"the scan covers {self.overlap:.0%} of the template's brain, and {MIN_OVERLAP:.0%} is needed"
        if not SCALES[0] <= min(self.scales) <= max(self.scales) <= SCALES[1]:
            return (
                f"the brain would be {min(self.scales):.2f} to {max(self.scales):.2f} times the template's size, "
                f"outside {SCALES[0]} to {SCALES[1]}"
            )
        if self.correlation < MIN_CORRELATION or self.affine_correlation < MIN_AFFINE_CORRELATION:
            return (
                f"FA correlates with the template at {self.affine_correlation:.2f} before the warp and "
                f"{self.correlation:.2f} after it, and {MIN_AFFINE_CORRELATION} and {MIN_CORRELATION} are needed"
            )
        return None


@dataclass(frozen=True, eq=False)
class Registration:
    """The map from template to scan, x -> affine(x + shift(x)), both in RAS mm."""

    affine: Floats  # (4, 4)
    shift: tuple[Volume, ...] = ()  # its x, y and z components; none for an affine map

    def to_scan(self, points: Floats) -> Floats:
        """Where template points (..., 3) lie in the scan."""
        if self.shift:
            points = points + np.stack([component.at(points) for component in self.shift], axis=-1)
        return move(self.affine, points)

    def jacobians(self, points: Floats) -> Floats:
        """(..., 3, 3): the derivative of `to_scan` at template points (..., 3), by differences over 2 mm."""
        return np.stack([self.to_scan(points + step) - self.to_scan(points - step) for step in np.eye(3)], -1) / 2


def register(fa: Volume, mask: NDArray[np.bool_], template: Volume) -> tuple[Registration, Quality]:
    """Register FA, known where `mask` is set, to a template. The result does not depend on the number of threads."""
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads.available())
    spacing = float(np.clip(np.median(fa.voxel_size), FINEST_SPACING, MAX_VOXEL_MM))
    template = template.regridded(spacing, margin=3 * spacing)
    brain = template.points(template.data > TISSUE_FA)
    unit = float(np.sqrt(brain.var(axis=0).sum())) / ADULT_RADIUS
    # Eddy currents and motion give the brain's rim a false, high FA.
    rim = max(1, round(RIM * unit / float(fa.voxel_size.min())))
    known = Volume(ndimage.binary_erosion(mask, iterations=rim, border_value=1).astype(np.float32), fa.affine)
    if obstacle := _why_impossible(known, len(brain) * spacing**3):
        centred = np.eye(4)
        centred[:3, 3] = fa.points(mask).mean(axis=0) - brain.mean(axis=0)
        return Registration(centred), Quality(0.0, 0.0, 0.0, (1.0, 1.0, 1.0), obstacle)

    affine = _fit_affine(fa, known, template, brain.mean(axis=0), unit)
    registration = Registration(affine, _fit_shift(fa, known, template, affine))

    # A slight blur keeps the noise of small voxels from counting as misalignment.
    smooth, expected = _blurred_within(fa, known, FINEST_SPACING * unit), template.data[template.data > TISSUE_FA]
    warped, placed = registration.to_scan(brain), move(affine, brain)
    return registration, Quality(
        correlation=_agreement(smooth, known, warped, expected),
        affine_correlation=_agreement(smooth, known, placed, expected),
        overlap=float(_within(Volume(mask.astype(np.float32), fa.affine), warped).mean()),
        scales=tuple(np.linalg.svd(affine[:3, :3], compute_uv=False).tolist()),
    )


def _why_impossible(known: Volume, brain: float) -> str | None:
    """What makes it hopeless to register to a template whose brain fills so many mm³."""
    if known.voxel_size.max() > MAX_VOXEL_MM:
        return f"the voxels are {known.voxel_size.max():.3g} mm long, and the limit is {MAX_VOXEL_MM:g} mm"
    if (volume := known.data.sum() * known.voxel_size.prod()) < MIN_OVERLAP * SCALES[0] ** 3 * brain:
        return f"the mask holds {volume / 1000:.0f} ml inside its rim, against the template's {brain / 1000:.0f} ml"
    return None


def _within(mask: Volume, points: Floats) -> NDArray[np.bool_]:
    return mask.contains(points) & (mask.at(points) > 0.5)


def _agreement(fa: Volume, known: Volume, points: Floats, expected: Floats) -> float:
    """The correlation of FA at `points` with what is expected there, over the points where it is known."""
    seen = _within(known, points)
    return float(_correlation(fa.at(points[seen]), expected[seen])) if seen.any() else 0.0


def _blurred_within(fa: Volume, known: Volume, sigma: float) -> Volume:
    """A blur that takes nothing from outside the mask, and carries the inside a little way beyond its edge."""
    total = Volume(fa.data * known.data, fa.affine).blurred(sigma).data
    return Volume(total / np.maximum(known.blurred(sigma).data, 1e-3), fa.affine)


def _correlation(a: Floats, b: Floats) -> Floats:
    """Pearson's r along the last axis; 0 where either is constant."""
    a, b = a - a.mean(axis=-1, keepdims=True), b - b.mean(axis=-1, keepdims=True)
    return np.asarray((a * b).sum(axis=-1) / np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1) + 1e-12))


def _rotation(degrees: tuple[int, ...]) -> Floats:
    """(3, 3): turns about x, y and z."""
    (cx, cy, cz), (sx, sy, sz) = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    pitch = np.array([[1, 0, 0], [0, cx, -sx], [0, sx, cx]])
    roll = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    yaw = np.array([[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]])
    return np.asarray(pitch @ roll @ yaw)


def _likely_poses(
    fa: Volume, known: Volume, template: Volume, centre: Floats, unit: float
) -> list[sitk.Similarity3DTransform]:
    """The best few of a grid of rigid maps from scan to template. The header's origin plays no part."""
    points, values = fa.points(known.data > 0), fa.data[known.data > 0]
    middle = points.mean(axis=0)
    some = np.random.default_rng(0).permutation(len(points))[:400]
    sideways = range(-40, 41, 20)
    rotations = np.array([_rotation(turn) for turn in itertools.product(range(-45, 46, 15), sideways, sideways)])
    # The middle of a cut-off brain is not the brain's middle; it is mostly off along z.
    targets = centre + unit * np.array(list(itertools.product([0], [-8, 0, 8], range(-20, 41, 10))))
    turned = (points[some] - middle) @ rotations.transpose(0, 2, 1)
    scores = np.stack([_correlation(template.at(turned + target, order=0), values[some]) for target in targets])
    poses = []
    for index in np.argsort(-scores, axis=None, kind="stable")[:3]:
        target, turn = np.unravel_index(index, scores.shape)
        pose = sitk.Similarity3DTransform()
        pose.SetCenter(middle.tolist())
        pose.SetMatrix(rotations[turn].ravel().tolist())
        pose.SetTranslation((targets[target] - middle).tolist())
        poses.append(pose)
    return poses


def _refine(poses: list[Pose], fa: Volume, known: Volume, template: Volume, samples: int, step: float) -> Pose:
    """Improve each map from scan to template by gradient descent, from steps of `step` mm, and return the best."""
    fixed, moving, mask = fa.itk(), template.itk(), known.itk() > 0
    radius = fa.points(known.data > 0).var(axis=0).mean() ** 0.5
    costs = []
    for pose in poses:
        method = sitk.ImageRegistrationMethod()
        method.SetNumberOfWorkUnits(1)  # sums in a fixed order
        method.SetMetricAsCorrelation()
        method.SetMetricFixedMask(mask)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(min(1.0, samples / float(known.data.sum())), 1)  # a fixed seed
        method.MetricUseFixedImageGradientFilterOff()
        method.MetricUseMovingImageGradientFilterOff()
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(step, step / 30, 80, 0.7, 1e-10)
        # Parameters are weighed by how far they move the brain, in mm squared.
        similarity = [8 * radius**2] * 3 + [1.0] * 3 + [3 * radius**2]
        method.SetOptimizerScales(similarity if pose.GetNumberOfParameters() == 7 else [radius**2] * 9 + [1.0] * 3)
        method.SetInitialTransform(pose, inPlace=True)
        method.Execute(fixed, moving)
        costs.append(method.GetMetricValue())
    return poses[int(np.argmin(costs))]


def _fit_affine(fa: Volume, known: Volume, template: Volume, centre: Floats, unit: float) -> Floats:
    """(4, 4), from template to scan."""
    # Two first guesses. The brain's outline guides a noisy scan and misleads a cut-off one.
    sigma, blurred = 4 * unit, template.blurred(4 * unit)
    near = Volume((known.blurred(sigma).data > 0.02).astype(np.float32), fa.affine)
    outline = Volume(fa.data * known.data, fa.affine).blurred(sigma)
    starts = []
    for view, where in ((_blurred_within(fa, known, sigma), known), (outline, near)):
        pose = _refine(_likely_poses(view, where, blurred, centre, unit), view, where, blurred, 2000, 3 * unit)
        starts.append(sitk.AffineTransform(pose.GetMatrix(), pose.GetTranslation(), pose.GetCenter()))
    best = _refine(starts, _blurred_within(fa, known, 2 * unit), known, template.blurred(2 * unit), 8000, 1.5 * unit)
    to_template = np.eye(4)
    to_template[:3, :3] = np.reshape(best.GetMatrix(), (3, 3))
    to_template[:3, 3] = best.TransformPoint((0.0, 0.0, 0.0))
    return np.linalg.inv(to_template)


def _fit_shift(fa: Volume, known: Volume, template: Volume, affine: Floats) -> tuple[Volume, ...]:
    """The non-linear part, on the template's grid: demons at half resolution, then at full."""
    spacing = float(template.voxel_size[0])
    field = sitk.Image([1, 1, 1], sitk.sitkVectorFloat64)  # no shift anywhere
    for fixed, iterations in ((template.regridded(2 * spacing), 25), (template, 12)):
        size = float(fixed.voxel_size[0])
        points = move(affine, fixed.lattice())
        seen = known.at(points) * known.contains(points)
        moving = _blurred_within(fa, known, 0.35 * size).at(points)
        # Demons compares values, and FA's level varies with b-value, noise and age.
        tissue = seen * (fixed.data > TISSUE_FA)
        moving *= (tissue * fixed.data).sum() / max(float((tissue * moving).sum()), 1e-6)
        # Where the scan has no data it is made to agree with the template, so that nothing pulls.
        images = [fixed.itk(), Volume(seen * moving + (1 - seen) * fixed.data, fixed.affine).itk()]
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(iterations)
        demons.SetMaximumRMSError(0)
        demons.SetStandardDeviations(max(1.2, WARP_SMOOTHNESS / size))
        field = demons.Execute(*images, sitk.Resample(field, images[0], useNearestNeighborExtrapolator=True))
    shift = sitk.GetArrayFromImage(field).T  # (3, X, Y, Z)
    return tuple(Volume(np.ascontiguousarray(component), template.affine) for component in shift)
