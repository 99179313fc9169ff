"""Head motion and eddy currents: where each volume shows the brain, and whether moving it back is worth while.

A volume's pose is the head's rigid motion, followed by a shear, stretch and shift along the phase-encoding axis.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from kqfold import threads
from kqfold.data.gradients import Gradients
from kqfold.data.grid import NEIGHBOUR_MM, Grid
from kqfold.preprocess.coarse import CoarseGrid
from kqfold.preprocess.registration import RADIUS_MM, Registration, rigid_part

MIN_EXTENT_MM = 30.0  # a thinner slab can't show motion through its slices
MIN_CROP_MM = 110.0  # nor can a narrower box cut out of the brain, which lacks its outline
_CROP_FACES = 4  # of the image's six, those that the brain reaches in such a box

# A scan is resampled if some volume is this far out, in voxels, and moving it back removes this share of its
# disagreement with the others. Contrast and noise alone account for a few percent.
_WORTH_MOVING, _CLEARLY_BETTER = 0.12, 0.15
_NEGLIGIBLE = 0.06  # voxels: in a scan that is resampled, a volume nearer than this is left as it is
_BETWEEN_SHELLS_MM = 0.6  # images of unlike contrast seem up to half this far apart when they are not
_EDGES_BETTER = 0.02  # the least gain in the agreement of their edges
_EDDY_MM = 0.15  # the RMS stretch and shear at RADIUS_MM above which eddy currents are fitted; contrast gives half
_OBLIQUE_MM = 0.45  # and across the axis, as in a scan that was turned onto another grid: poses then stay affine
_SAME_POSE_MM = 0.5
_MEAN_VOLUMES = 24  # of a shell, enough for a sharp mean image


@dataclass(frozen=True, eq=False)
class Motion:
    transforms: np.ndarray  # (N, 4, 4) from the reference's voxel indices to each volume's; the identity if left alone
    head: np.ndarray  # (N, 4, 4) the head's rigid poses as measured, in world mm
    shift_mm: np.ndarray  # (N, 3) of the brain's centre, in world axes
    turn_degrees: np.ndarray  # (N, 3) rotation vectors, in world axes
    displacement_mm: np.ndarray  # (N,) the mean over the brain that the head's motion caused
    eddy_mm: np.ndarray  # (N,) and that eddy currents did
    needs_realignment: bool  # whether moving the volumes back makes them agree clearly better

    @property
    def resampled(self) -> np.ndarray:
        """(N,) the volumes to move."""
        return np.asarray((self.transforms != np.eye(4)).any(axis=(1, 2)))

    def turned(self, gradients: Gradients) -> Gradients:
        """The gradients as the head felt them."""
        felt = np.einsum("nji,nj->ni", self.head[:, :3, :3], gradients.directions)
        return Gradients.of(gradients.bvals, np.where(self.resampled[:, None], felt, gradients.directions))


def shows_motion(mask: np.ndarray, grid: Grid) -> bool:
    """Whether the mask is a volume of neighbouring voxels, large enough for a rigid fit."""
    extent = np.array([mask.any(axis=others).sum() for others in ((1, 2), (0, 2), (0, 1))]) * grid.voxel_size
    faces = sum(mask.take(end, axis).any() for axis in range(3) for end in (0, -1))
    is_small_crop = faces >= _CROP_FACES and np.median(extent) < MIN_CROP_MM
    return bool(extent.min() >= MIN_EXTENT_MM and not is_small_crop and grid.voxel_size.max() <= NEIGHBOUR_MM)


def estimate_motion(
    volumes: Sequence[np.ndarray],
    mask: np.ndarray,
    coarse: CoarseGrid,
    gradients: Gradients,
    gaps: Mapping[int, np.ndarray] | None = None,
) -> Motion | None:
    """From the coarse volumes and the scan's own mask. None where that is too thin.

    `gaps` flags, by volume, coarse voxels that hold no measurement.
    """
    grid = coarse.full
    if not shows_motion(mask, grid):
        return None
    support = np.any([volume != 0 for volume in volumes[:: -(-len(volumes) // 8)]], axis=0)
    registration = Registration(coarse, coarse.reduce(mask.astype(np.float32)) > 0.5, support)
    shells = [np.flatnonzero(gradients.shell == shell).tolist() for shell in np.flatnonzero(gradients.counts)]
    poses, improvement = np.zeros((len(gradients), 4, 4)), np.zeros(len(gradients))
    voxel = grid.voxel_size.prod() ** (1 / 3)

    def align(members: list[int]) -> None:
        directions = None if gradients.b0[members[0]] else gradients.directions[members]
        own_gaps = [(gaps or {}).get(index) for index in members]
        found = registration.align_shell(
            [volumes[index] for index in members], directions, own_gaps, _WORTH_MOVING * voxel
        )
        poses[members], improvement[members] = found.poses, found.improvement

    with threadpool_limits(1 if len(shells) > 2 else None):
        threads.each(align, shells[::-1])
    needs_realignment = improvement > _CLEARLY_BETTER

    poses, head = _split_eddy_currents(poses, gradients)
    offsets, offset, before = np.tile(np.eye(4), (len(poses), 1, 1)), np.eye(4), None
    for members in shells:
        some = members[:: -(-len(members) // _MEAN_VOLUMES)]
        mean = registration.mean([volumes[index] for index in some], poses[some])
        if before is not None:
            step, gain = registration.align_contrasts(before, mean)
            needs_realignment[members] |= (
                gain > _EDGES_BETTER and registration.distance(step, np.eye(4)) > _BETWEEN_SHELLS_MM
            )
            offsets[members] = offset = step @ offset
        before = mean
    if needs_realignment.any():  # in a still scan the offsets are the method's own error
        poses, head = poses @ offsets, head @ offsets
    back = np.linalg.inv(_reference(head, gradients, registration))
    poses, head = poses @ back, head @ back

    to_voxels = coarse.to_full @ registration.to_voxels
    transforms = to_voxels @ poses @ np.linalg.inv(to_voxels)
    is_negligible = registration.distance(poses, np.eye(4)) < _NEGLIGIBLE * voxel
    transforms[is_negligible | ~needs_realignment.any()] = np.eye(4)
    to_world = grid.affine @ to_voxels
    in_world = rigid_part(to_world @ head @ np.linalg.inv(to_world))
    return Motion(
        transforms,
        in_world,
        head[:, :3, 3] @ to_world[:3, :3].T,
        Rotation.from_matrix(in_world[:, :3, :3]).as_rotvec(degrees=True),
        registration.distance(head, np.eye(4)),
        registration.distance(poses, head),
        bool(needs_realignment.any()),
    )


def _split_eddy_currents(poses: np.ndarray, gradients: Gradients) -> tuple[np.ndarray, np.ndarray]:
    """Affine poses against each shell's mean -> poses against its undistorted mean, and the head's part in them."""
    weighted = np.flatnonzero(~gradients.b0)
    axis, along, across = _phase_encoding_axis(poses[weighted])
    if along - across < _EDDY_MM**2 and across < _OBLIQUE_MM**2:
        return rigid_part(poses), rigid_part(poses)
    poses, head = poses.copy(), rigid_part(poses)
    for shell in np.flatnonzero(gradients.counts[1:]) + 1:
        members = gradients.shell == shell
        directions = gradients.directions[members]
        # Eddy currents grow in step with the gradient, so a shell's mean is distorted too unless its vectors cancel.
        rows = poses[members, axis] - _rigid_across(poses[members], axis)[:, axis]
        mean_distortion = np.eye(4)
        mean_distortion[axis, :3] += directions.mean(axis=0) @ _slope(directions, rows[:, :3])
        own = poses[members] @ mean_distortion
        rigid = _rigid_across(own, axis)
        if across < _OBLIQUE_MM**2:
            own[:, np.arange(4) != axis] = rigid[:, np.arange(4) != axis]
        # A head drifts and now and then jumps, so the shift's dependence on direction is read from successive volumes.
        shift = directions @ _robust_slope(np.diff(directions, axis=0), np.diff(own[:, axis, 3]))
        own[:, axis, 3] += shift.mean()
        rigid[:, axis, 3] = own[:, axis, 3] - shift
        poses[members], head[members] = own, rigid
    return poses, head


def _phase_encoding_axis(poses: np.ndarray) -> tuple[int, float, float]:
    """The axis along which the volumes are most stretched and sheared, and the mean squared mm along and across it."""
    costs, strains = [], []
    for axis in range(3):
        rigid = _rigid_across(poses, axis)
        strain = RADIUS_MM**2 * ((poses - rigid)[:, :3, :3] ** 2).sum(axis=2).mean(axis=0)
        # A shear along one axis is a shear along another with a turn. The head is the less likely to have turned.
        turns = RADIUS_MM**2 * np.median((np.diff(rigid[:, :3, :3], axis=0) ** 2).sum(axis=(1, 2)))
        costs.append(strain.sum() - strain[axis] + 0.02 * turns)
        strains.append((axis, strain[axis], strain.sum() - strain[axis]))
    return strains[int(np.argmin(costs))]


def _rigid_across(poses: np.ndarray, axis: int) -> np.ndarray:
    """The rigid poses that agree with affine ones along the other two axes."""
    ahead, behind = (axis + 1) % 3, (axis + 2) % 3
    rigid = poses.copy()
    rigid[:, axis, :3] = np.cross(poses[:, ahead, :3], poses[:, behind, :3])
    return rigid_part(rigid)


def _slope(directions: np.ndarray, values: np.ndarray) -> np.ndarray:
    centred = directions - directions.mean(axis=0)
    return np.asarray(np.linalg.solve(centred.T @ centred + 0.05 * np.eye(3), centred.T @ values))


def _robust_slope(steps: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    weights = np.ones(len(jumps))
    for _ in range(8):
        slope = np.linalg.solve((steps.T * weights) @ steps + 0.05 * np.eye(3), (steps.T * weights) @ jumps)
        misfit = np.abs(jumps - steps @ slope)
        weights = 1 / (1 + (misfit / (2 * np.median(misfit) + 1e-3)) ** 2)
    return np.asarray(slope)


def _reference(head: np.ndarray, gradients: Gradients, registration: Registration) -> np.ndarray:
    """The pose to bring the volumes to: the first b=0's, unless the weighted volumes next to it kept still in another.

    Then one volume is resampled in place of all the rest.
    """
    first, weighted = int(gradients.b0.argmax()), np.flatnonzero(~gradients.b0)
    nearest = weighted[np.argsort(np.abs(weighted - first), kind="stable")[:4]]
    usual = rigid_part(np.median(head[nearest], axis=0))
    are_still = registration.distance(head[nearest], usual).max() < _SAME_POSE_MM
    b0s_agree = (registration.distance(head[gradients.b0], head[first]) < _SAME_POSE_MM).sum() > 1
    are_apart = registration.distance(head[first], usual) > 2 * _SAME_POSE_MM
    return np.asarray(usual if are_still and not (b0s_agree and are_apart) else head[first])
