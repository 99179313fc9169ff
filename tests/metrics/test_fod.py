import numpy as np
import pytest
from dipy.reconst.shm import real_sh_tournier

from kqfold.metrics.fod import acc, fod_totals, peak_scores
from kqfold.sphere import healpix, sh


def fod(*angles):
    """Smooth lobes in the x-y plane, at these angles in degrees."""
    radians = np.radians(angles)
    lobes = sh.basis(np.stack([np.cos(radians), np.sin(radians), 0 * radians], 1))
    return (lobes * np.exp(-sh.degrees() * (sh.degrees() + 1) / 35)).sum(0)[None].astype("f4")


def test_a_turned_crossing_scores_its_angle():
    scores = peak_scores(fod(0, 90), fod(97, 187))
    assert scores["angular_error"] == pytest.approx([7], abs=0.05)
    assert scores["crossing"] == pytest.approx([7], abs=0.05)
    assert scores["count"].all()


def test_a_lost_peak_escapes_the_papers_error_but_not_the_others():
    scores = peak_scores(fod(0, 90), fod(0))
    assert not len(scores["angular_error"])
    assert scores["crossing"] == pytest.approx([45], abs=0.05)
    assert not scores["count"].any()


def test_acc_is_the_correlation_of_the_amplitudes():
    x, y, z = healpix.grid(32).T
    basis = real_sh_tournier(8, np.arccos(z), np.arctan2(y, x), legacy=False)[0]
    first, second = fod(0, 60), fod(20)
    assert acc(first, second)[0] == pytest.approx(np.corrcoef(first @ basis.T, second @ basis.T)[0, 1], abs=1e-3)


def test_one_diverged_baseline_voxel_does_not_flatter_bnmse():
    reference = np.repeat(fod(0, 90), 1000, 0)
    baseline = reference * 0.5
    assert np.divide(*fod_totals(reference, reference * 0.75, baseline)["bnmse"]) == pytest.approx(0.25)
    baseline[0] *= 1e4
    assert np.divide(*fod_totals(reference, reference * 0.75, baseline)["bnmse"]) == pytest.approx(0.25, rel=0.01)
