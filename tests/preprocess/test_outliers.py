"""Lost and corrupt samples, against the scan that they were planted in."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kqfold.data.files import ScanFiles
from kqfold.data.grid import Grid
from kqfold.data.read import read_scan
from kqfold.errors import InputError
from kqfold.physics.simulator.subject import make_gradients
from kqfold.preprocess.outliers import find_outliers
from kqfold.preprocess.prediction import impute, precision, residuals

NOISE_ALONE = 0.11  # a right prediction's mean error: it can't know the sample's own noise, which is 0.06 of it


def flagged(checked):
    return sorted(map(tuple, checked.quality.by_volume["outlier_slices"]))


@pytest.mark.parametrize(
    ("slices", "volumes", "factor"),
    [
        ([4], [5], 0.3),
        ([4], [5], 0.7),
        ([4], [5], 1.8),
        ([4], [5], np.nan),
        ([0, 2, 4, 6, 8], [8], 0.5),
        ([3, 4, 5], [2], 0),
        ([6], [2, 6, 9], 0.4),
    ],
)
def test_spoilt_slices_are_named_and_predicted(slab, slices, volumes, factor):
    where = np.s_[:, :, np.array(slices)[:, None], volumes]
    checked = slab.scaled(where, factor).load()
    assert flagged(checked) == [(index, volume) for index in slices for volume in volumes]
    assert checked.quality.verdict == "corrected"
    assert f"of volume {volumes[0]}" in checked.notes[1]
    assert slab.error(checked, where) < NOISE_ALONE
    lost = checked.scan.unmask(checked.lost).max(axis=(0, 1))
    np.testing.assert_allclose(lost, np.isin(range(9), slices) * len(volumes) / 13, atol=1e-6)
    others = np.delete(np.arange(13), volumes)
    assert slab.error(checked, np.s_[..., others]) == 0


def test_slices_are_numbered_as_the_file_has_them(slab):
    """Sagittal slices, stored from right to left."""
    affine = slab.grid.affine[:, [1, 2, 0, 3]] * [1, 1, -1, 1]
    grid = Grid.of(np.array(slab.grid.shape)[[1, 2, 0]], affine)
    checked = slab.scaled(np.s_[20, ..., 7], 0.4).but(grid=grid).load()
    assert flagged(checked) == [(slab.grid.shape[0] - 1 - 20, 7)]


@pytest.mark.parametrize("volume", [0, 6])
def test_a_spikes_faint_stripes_are_found(slab, volume):
    x, y = np.indices(slab.grid.shape[:2])
    stripes = 1 + 0.35 * np.sin(2 * np.pi * (0.21 * x + 0.13 * y))
    checked = slab.scaled(np.s_[:, :, 4, volume], stripes.astype("f4")).load()
    assert flagged(checked) == [(4, volume)]
    assert slab.error(checked, np.s_[:, :, 4, volume]) < 0.15  # it was 0.22


@pytest.mark.parametrize("value", [0, np.nan])
def test_zeroed_voxels_are_predicted_and_the_rest_of_their_slices_kept(slab, value):
    where = np.s_[:, :22, :, 3:5]
    checked = slab.scaled(where, value).load()
    assert "zero or NaN, in volumes 3, 4 " in checked.notes[1]
    assert slab.error(checked, where) < 1.5 * NOISE_ALONE  # in fluid, a zero is too near the noise to be told
    assert slab.error(checked, np.s_[:, 22:]) == 0


def test_a_few_nan_voxels_are_left_out_and_counted(slab):
    checked = slab.scaled(np.s_[25, 30:33, 4, 5], np.nan).load()
    assert not checked.scan.mask[25, 30:33, 4].any()
    assert any(note.startswith("Left out 3 of") for note in checked.notes)


@pytest.mark.parametrize(("volumes", "factor"), [([3], 0.3), ([12], 0.65), ([4], 1.6), ([6], 0), ([3, 4], 0.4)])
def test_a_spoilt_volume_is_dropped_and_named(slab, volumes, factor):
    checked = slab.scaled(np.s_[..., volumes], factor).load()
    assert f" {', '.join(map(str, volumes))} (counting from 0)" in checked.notes[1]
    assert checked.numbers.tolist() == np.delete(range(13), volumes).tolist()
    assert slab.volumes(checked.numbers).error(checked) == 0


@pytest.mark.parametrize("factor", [0, 0.4])
def test_a_lost_slice_of_the_only_b0_is_interpolated_and_doubtful(slab, factor):
    checked = slab.scaled(np.s_[:, :, 4, 0], factor).load()
    assert (flagged(checked), checked.quality.verdict) == ([(4, 0)], "doubtful")
    assert slab.error(checked, np.s_[:, :, 4, 0]) < 0.15
    assert checked.scan.mask[:, :, 4].sum() > 0.95 * slab.brain[:, :, 4].sum()


def test_with_six_directions_a_lost_slice_is_doubtful_and_a_lost_volume_refused(planted):
    six = planted({0: 1, 1000: 6}, slices=9)
    checked = six.scaled(np.s_[:, :, 4, 2], 0.2).load()
    assert checked.quality.verdict == "doubtful"
    assert (checked.scan.unmask(checked.lost)[:, :, 4].max(), checked.lost.min()) == (1, 0)
    with pytest.raises(InputError, match=r"scan\.nii\.gz: .*volume 2 .*too few directions"):
        six.scaled(np.s_[..., 2], 0.2).load()


@given(st.integers(0, 1000), st.integers(7, 40), st.sampled_from([700, 3000]))
def test_predictions_are_the_literal_conditional_means(seed, count, b):
    random = np.random.default_rng(seed)
    signal, lost = random.uniform(50, 60, (5, count)), random.random((5, count)) < 0.2
    inverse = precision(signal, make_gradients({b: count}).directions, b)
    covariance, filled = np.linalg.inv(inverse), signal.copy()
    impute(filled, lost, inverse)
    for row, flags, found in zip(signal, lost, filled, strict=True):
        literal = covariance[:, ~flags] @ np.linalg.solve(covariance[np.ix_(~flags, ~flags)], row[~flags])
        np.testing.assert_allclose(found, np.where(flags, literal, row), rtol=1e-4)
    first = covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], signal[:, 1:].T)
    np.testing.assert_allclose(residuals(signal, inverse)[:, 0], signal[:, 0] - first, atol=0.02)


def test_a_real_scans_own_dropout_and_a_planted_one(real_data):
    scan = read_scan(ScanFiles(dwi=real_data / "siemens/sagittal_dwi.nii.gz"), check_axes=False)
    before = find_outliers(scan).slices
    assert before[15, 8]
    assert before.sum() < 5
    scan.signal[np.nonzero(scan.mask)[0] == 20, 9] *= 0.6  # its slices are sagittal
    assert np.argwhere(find_outliers(scan).slices & ~before).tolist() == [[20, 9]]


def test_measured_volumes_among_noise_free_ones_are_no_outliers(planted):
    """As in an upsampled scan."""
    noisy, smooth = (planted({0: 1, 2000: 40}, 0, snr, 9) for snr in (15, None))
    mixed = noisy.but(dense=np.concatenate([noisy.dense[..., :9], smooth.dense[..., 9:]], axis=3), mask=noisy.brain)
    checked = mixed.load()
    assert (flagged(checked), len(checked.numbers)) == ([], 41)
