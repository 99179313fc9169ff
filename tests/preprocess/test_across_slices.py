"""Faults that the rest of a shell can't show: in the only b=0, in one of two, or in most weighted volumes."""

import numpy as np
import pytest


@pytest.fixture
def middle(head):
    return int(np.argwhere(head.brain)[:, 2].mean())


def flagged(checked):
    return {tuple(pair) for pair in checked.quality.by_volume["outlier_slices"]}


@pytest.mark.parametrize(
    ("count", "volumes", "factor"),
    [(1, range(1, 13), 0.5), (1, range(1, 10), 0), (1, range(13), 0.4), (6, [0], 0.5), (6, [0], 0), (1, [0], 2)],
)
def test_slices_that_nothing_predicts_are_named_and_doubted(head, middle, count, volumes, factor):
    slices = np.arange(middle, middle + count)
    checked = head.scaled(np.s_[:, :, slices[:, None], list(volumes)], factor).load()
    assert flagged(checked) == {(index, volume) for index in slices for volume in volumes}
    assert checked.quality.verdict == "doubtful"


def test_half_a_slice_of_the_only_b0_zeroed_is_counted(head, middle):
    where = np.s_[: head.grid.shape[0] // 2, :, middle, 0]
    checked = head.scaled(where, 0).load()
    assert "are zero or NaN, in volume 0" in checked.notes[1]
    assert head.error(checked, where) < 0.25


@pytest.mark.parametrize(("volume", "factor"), [(0, 1.3), (13, 2), (13, 0.85)])
def test_of_two_b0s_the_one_at_fault_is_dropped(planted, volume, factor):
    scan = planted({0: 2, 1000: 12}, slices=9)
    b0s = np.flatnonzero(scan.bvals == 0)
    scan = scan.volumes(np.r_[b0s[0], np.flatnonzero(scan.bvals), b0s[1]])
    checked = scan.scaled(np.s_[..., volume], factor).load()
    assert checked.numbers.tolist() == [index for index in range(14) if index != volume]
    assert scan.volumes(checked.numbers).error(checked) == 0


@pytest.mark.parametrize("factor", [0.5, 2])
def test_and_so_is_its_slice(planted, factor):
    scan = planted({0: 2, 1000: 12}, slices=9)
    assert flagged(scan.scaled(np.s_[:, :, 4, 0], factor).load()) == {(4, 0)}
