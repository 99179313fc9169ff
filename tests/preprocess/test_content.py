"""Volumes that are not what the table says, gains, and loose masks."""

import numpy as np
import pytest
from scipy import ndimage

from kqfold.data.grid import Grid
from kqfold.errors import InputError

ALONG_X = (1, 0, 0)


def derived(scan, kind):
    b0, trace = scan.dense[..., 0], scan.dense[..., 1:].mean(-1)
    noise = np.hypot(*np.random.default_rng(0).normal(0, 1, (2, *b0.shape)))
    adc = 1000 * np.log(b0 / trace).clip(0, 4)
    return {"adc": adc * scan.brain, "raw adc": adc, "trace": trace, "noise": 30 * noise, "loud": 1500 * noise}[kind]


@pytest.mark.parametrize("place", [0, 13])
@pytest.mark.parametrize(
    ("kind", "b"),
    [(kind, b) for kind in ("adc", "trace", "noise") for b in (0, 1000)] + [("raw adc", 0), ("loud", 0)],
)
def test_a_derived_or_empty_volume_is_dropped_and_named(slab, kind, b, place):
    checked = slab.inserted(place, derived(slab, kind), b, ALONG_X).load()
    assert f"volume {place} (" in checked.notes[1]
    assert checked.quality.verdict == "corrected"
    assert slab.error(checked) == 0


def test_an_adc_map_as_the_only_b0_is_doubtful_and_a_trace_refused(head):
    weighted = head.volumes(range(1, 13))
    assert "derived image" in weighted.inserted(0, derived(head, "adc"), 0).load().notes[1]
    with pytest.raises(InputError, match="no b=0 image: volume 0"):
        weighted.inserted(0, derived(head, "trace"), 0).load()


def test_b0_written_with_the_shells_b_is_relabelled(slab):
    checked = slab.but(bvals=np.full(13, 1000.0)).load()
    assert checked.scan.gradients.b0.tolist() == [True] + [False] * 12
    assert slab.error(checked) == 0
    second = slab.inserted(7, slab.dense[..., 0], 1000, ALONG_X).load()
    assert np.flatnonzero(second.scan.gradients.b0).tolist() == [0, 7]


def test_b_values_in_another_order_are_refused(slab):
    with pytest.raises(InputError, match=r"volume 12 .*looks like b=0.*volume 0"):
        slab.but(dense=np.roll(slab.dense, -1, axis=3)).load()


@pytest.mark.parametrize("order", [np.arange(21), np.r_[0, np.arange(1, 21).reshape(2, 10).T.ravel()]])
def test_two_shells_listed_as_one_are_refused(planted, order):
    two = planted({0: 1, 1000: 10, 2000: 10}, slices=9).volumes(order)
    with pytest.raises(InputError, match=r"20 volumes as one shell.*look like two"):
        two.but(bvals=two.bvals.clip(max=1000)).load()


@pytest.mark.parametrize("offset", [0, np.pi])
def test_a_phase_series_is_refused(slab, offset):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 60, slab.dense.shape), (8, 8, 2, 0))
    with pytest.raises(InputError, match="magnitude series"):
        slab.but(dense=np.angle(np.exp(1j * field)) + offset).load()


def test_a_ramp_of_low_b_values_is_dropped(slab):
    ramped, decay = slab, np.log(slab.dense[..., 1:].mean(-1) / slab.dense[..., 0]) / 1000
    for b in (20, 40, 80, 110, 140, 170, 200, 300, 400, 400, 400, 740, 800, 870, 940):
        ramped = ramped.inserted(1, slab.dense[..., 0] * np.exp(b * decay), b, ALONG_X)
    checked = ramped.load()
    assert any("ramp" in note for note in checked.notes)
    assert slab.error(checked) == 0


@pytest.mark.parametrize("gain", [0.7, 1.15, 2.5])
@pytest.mark.parametrize("order", [np.r_[:7, 0, 7:13], np.arange(13)], ids=["own b=0", "no b=0"])
def test_a_second_runs_gain_is_divided_out(head, gain, order):
    joined = head.volumes(order)
    checked = joined.scaled(np.s_[..., 7:], gain).load()
    assert checked.notes[1].startswith("From volume 7 on")
    assert joined.error(checked) < 0.01


def test_drift_is_divided_out(head):
    checked = head.scaled(np.s_[...], np.linspace(1, 0.85, 13, dtype="f4")).load()
    assert "drifts by -1" in checked.notes[1]
    assert head.error(checked) < 0.01


def test_runs_of_unlike_echo_time_are_doubtful(head):
    relaxation = 0.75 * (head.dense[..., :1] / np.median(head.dense[head.brain, 0])).clip(0.3) ** 0.25
    checked = head.volumes(np.r_[:7, 0, 7:13]).scaled(np.s_[..., 7:], relaxation).load()
    assert checked.quality.verdict == "doubtful"
    assert any("differ in contrast, volume 7 " in note for note in checked.notes)


@pytest.mark.parametrize("margin", [7, 100])
def test_a_loose_mask_is_cut_back_to_the_brain(slab, margin):
    checked = slab.but(mask=ndimage.binary_dilation(slab.brain, iterations=margin)).load()
    assert "mask is loose" in checked.notes[1]
    np.testing.assert_array_equal(checked.scan.mask, slab.load().scan.mask)


def test_a_close_or_partial_mask_is_kept(slab):
    half = slab.brain & (np.arange(len(slab.brain)) < 26)[:, None, None]
    for mask in (ndimage.binary_dilation(slab.brain), half):
        checked = slab.but(mask=mask).load()
        assert checked.quality.verdict == "sound"
        np.testing.assert_array_equal(checked.scan.mask, mask)


def test_a_tiny_head_needs_a_mask(slab):
    tiny = slab.but(grid=Grid.of(slab.grid.shape, np.diag([0.05, 0.05, 0.05, 1]) @ slab.grid.affine))
    with pytest.raises(InputError, match=r"0\.15 mm.*--mask"):
        tiny.load()
    assert tiny.but(mask=slab.brain).load().quality.verdict == "sound"


def test_nan_in_a_dropped_volume_costs_no_voxel(slab):
    slab = slab.but(mask=slab.brain)
    checked = slab.scaled(np.s_[..., 4], np.nan).load()
    assert 4 not in checked.numbers
    np.testing.assert_array_equal(checked.scan.mask, slab.brain)


def test_blank_volumes_count_as_lost_even_if_most_are(planted):
    checked = planted({0: 1, 1000: 20}, slices=5).scaled(np.s_[..., 9:], 0).load()
    assert checked.numbers.tolist() == list(range(9))
    assert "Warning: 57% of the scan's samples are lost." in checked.notes


def test_no_correct_names_the_fault_that_stops_it(slab):
    with pytest.raises(InputError, match=r"volume 4 .* is blank.*Leave out --no-correct"):
        slab.scaled(np.s_[..., 4], 0).load(correct=False)


@pytest.mark.parametrize(("dark", "scale"), [(np.s_[1:4], 1), (np.s_[:4], 0.7)])
def test_a_short_first_run_keeps_the_b0_only_if_it_shares_its_gain(slab, dark, scale):
    assert slab.scaled(np.s_[...], scale).error(slab.scaled(np.s_[..., dark], 0.7).load()) < 0.02


def test_shells_whose_labels_are_exchanged_are_refused(planted):
    scan = planted({0: 1, 1000: 10, 2000: 10}, slices=3)
    with pytest.raises(InputError, match="at b=2000 as in those at b=1000, where it should be darker"):
        scan.but(bvals=np.where(scan.bvals > 0, 3000 - scan.bvals, 0)).load()
