"""Motion and eddy currents, against what was planted."""

import numpy as np
import pytest

from kqfold.data.grid import Grid
from kqfold.data.read import ScanReader
from kqfold.preprocess.inspection import inspect

JERK = (3, -1, 2), (1, 3.5, -2)


def found_in(planted, truth):
    """The motion, and the mean voxels by which each volume is still out."""
    motion = inspect(ScanReader(planted.write()), realign=True).motion
    voxels = np.c_[np.argwhere(planted.brain), np.ones(planted.brain.sum())][::50]
    return motion, np.linalg.norm((motion.transforms - truth) @ voxels.T, axis=1).mean(axis=1)


@pytest.mark.parametrize(("directions", "axis"), [(12, 1), (30, 0)])
def test_under_a_quarter_voxel_is_left_of_5_mm_and_5_degrees_with_eddy_currents(planted, directions, axis):
    still, random = planted({0: 1, 1000: directions}), np.random.default_rng(0)
    rows = random.uniform(-1, 1, (3, 4)) * [0.03, 0.03, 0.03, 1.5]
    poses = {
        volume: (*random.uniform(-2.9, 2.9, (2, 3)), np.outer(np.eye(4)[axis], still.directions[volume] @ rows))
        for volume in range(1, directions + 1)
    }
    spoilt, truth = still.moved(poses)
    motion, left = found_in(spoilt, truth)
    assert left.mean() < 0.15
    assert left.max() < 0.25
    assert motion.eddy_mm[1:].mean() > 0.5


def test_a_move_part_way_is_undone_and_the_still_volumes_are_not_touched(head):
    checked = head.moved(dict.fromkeys(range(7, 13), JERK))[0].load()
    assert checked.quality.verdict == "corrected"
    assert "Head motion" in checked.notes[1]
    assert "Eddy" not in checked.notes[1]
    assert head.error(checked, np.s_[..., 1:7]) == 0
    assert head.error(checked, np.s_[..., 7:]) < 0.07  # interpolation twice over; uncorrected it is 0.2
    cosines = (checked.scan.gradients.directions * head.directions).sum(axis=1)[1:]
    assert np.degrees(np.arccos(cosines.clip(max=1))).max() < 0.3
    assert checked.quality.measures["translation_max_mm"] == pytest.approx(np.linalg.norm(JERK[1]), abs=0.3)
    assert checked.quality.measures["rotation_max_degrees"] == pytest.approx(np.linalg.norm(JERK[0]), abs=0.3)


def test_a_b0_that_moved_is_brought_to_the_rest(head):
    motion, left = found_in(*head.moved({0: JERK}))
    assert motion.resampled.tolist() == [True] + [False] * 12
    assert left[0] < 0.15


def test_a_move_between_shells(planted):
    still = planted({0: 2, 1000: 8, 2500: 10})
    assert found_in(*still.moved(dict.fromkeys(range(10, 20), JERK)))[1].max() < 0.15


def test_half_a_volume_lost_misleads_no_registration(head):
    spoilt, truth = head.moved(dict.fromkeys(range(7, 13), JERK))
    spoilt = spoilt.scaled(np.s_[:, :, 26:, 9], 0).scaled(np.s_[:, :, 20, 11], 0.4)
    assert found_in(spoilt, truth)[1].max() < 0.3  # over the whole brain, of which one volume shows half
    checked = spoilt.load()
    assert [20, 11] in checked.quality.by_volume["outlier_slices"]
    assert head.error(checked, np.s_[:, :, 30:40, 9]) < 0.13


def test_a_preprocessed_scan_is_not_registered_again_but_is_called_doubtful(head):
    spoilt = head.moved(dict.fromkeys(range(7, 13), JERK))[0]
    checked = spoilt.load(realign=False)
    assert checked.quality.verdict == "doubtful"
    assert "not registered again" in checked.notes[1]
    np.testing.assert_array_equal(
        checked.scan.signal[checked.lost == 0], spoilt.dense[checked.scan.mask][checked.lost == 0]
    )
    assert checked.lost.mean() < 0.01


def _box(head):
    return tuple(slice(centre - 6, centre + 7) for centre in np.argwhere(head.brain).mean(0).astype(int))


def test_under_a_small_mask_motion_is_judged_on_the_whole_brain(head):
    mask = np.zeros_like(head.brain)
    mask[_box(head)] = True
    moved, _ = head.moved(dict.fromkeys(range(7, 13), ((0, 0, 3), (3, 0, 0))))
    whole, part = moved.load(), moved.but(mask=mask).load()
    np.testing.assert_array_equal(part.scan.mask, mask)
    np.testing.assert_allclose(part.head_poses, whole.head_poses)
    np.testing.assert_allclose(part.scan.signal, whole.scan.unmask(whole.scan.signal)[mask], rtol=1e-5)


def test_a_small_crop_is_not_registered(head):
    dense, brain = head.dense[_box(head)], head.brain[_box(head)]
    crop = head.but(dense=dense, grid=Grid.of(brain.shape, head.grid.affine), brain=brain, mask=brain)
    checked = crop.load()
    assert crop.error(checked) == 0
    assert any(note.startswith("Unchecked") and "motion" in note for note in checked.notes)


def test_a_moved_b0_is_not_taken_for_another_echo_time(planted):
    scan = planted({0: 2, 1000: 12})
    moved, _ = scan.moved({np.flatnonzero(scan.bvals == 0)[1]: ((2, 0, 2), (1.5, 1.5, 1.5))})
    assert moved.load().quality.verdict == "corrected"
