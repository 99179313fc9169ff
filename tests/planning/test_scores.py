"""Scores against a noisy reference, and the choice that is made of them."""

import numpy as np
import pytest

from kqfold.data.scan import Scan
from kqfold.metrics.crossings import ReferencePeaks
from kqfold.physics.responses import estimate_responses
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import WHITE_MATTER_B0, make_gradients, simulate
from kqfold.planning.choice import answer, choices, judged
from kqfold.planning.cohort import pooled
from kqfold.planning.reference import Reference
from kqfold.planning.scores import Scorer
from kqfold.sphere import sh


def fods(*voxels):
    """Each voxel's equal fibres, by their angles in degrees within a plane."""
    angles = [np.radians(each) for each in voxels]
    taper = np.exp(-0.02 * sh.degrees(8) * (sh.degrees(8) + 1))
    return np.array([sh.basis(np.c_[np.cos(each), np.sin(each), 0 * each]).sum(0) * taper for each in angles])


def test_only_sure_crossings_count_and_any_reference_peak_bears_one_out():
    reference = fods([0, 90], [0, 90], [0, 90], [0, 90], [0])
    peaks = ReferencePeaks.of(reference, [reference, fods([0, 90], [0, 90], [0, 90], [0], [0])])
    scores = peaks.scores(fods([10, 100], [0], [0, 60], [0, 90], [0, 60, 120]))
    assert scores["resolved"].tolist() == [True, False, False]
    assert scores["false_peaks"].tolist() == [0, 0, 1, 0, 2]


def test_the_noise_estimate_is_near_what_a_noiseless_scan_scores():
    clean = simulate(brain_grid(4, 1), make_gradients({0: 6, 1000: 20, 2000: 40}), 1, snr=None).scan
    noise = np.random.default_rng(0).normal(0, WHITE_MATTER_B0 / 25, clean.signal.shape).astype("f4")
    noisy = Scan(np.abs(clean.signal + noise), clean.mask, clean.grid, clean.gradients)
    responses, low = estimate_responses(clean), clean.gradients.shell < 2
    truth, reference = (Reference.of(scan, responses, low) for scan in (clean, noisy))
    scorer = Scorer(reference, truth.fit.maps["fibre_density"] > 0.7)
    faultless, estimated = scorer.scores(truth.fit), scorer.noise()
    ratios = {
        name: estimated[f"{name}_noise"] / faultless[name] for name in ("nmse", "density_error", "fa_error", "md_error")
    }
    ratios["acc"] = (1 - estimated["acc_noise"]) / (1 - faultless["acc"])
    assert all(0.5 < ratio < 1.5 for ratio in ratios.values()), ratios
    own = scorer.scores(reference.fit)
    assert own == pytest.approx(dict.fromkeys(own, 0) | {"acc": 1, "resolved": 1}, abs=1e-5)


def row(protocol, share, acc, fa, k_rate=1.0):
    times = {"scan_time_s": 600 * share, "time_share": share, "k_rate": k_rate, "crossings": 500}
    return {"protocol": protocol, "method": "csd", **times, "acc": acc, "fa_error": fa, "fa_error_noise": 0.025}


ROWS = [row("k", 0.05, 0.8, 0.04, 0.5), row("a", 0.1, 0.9, 0.07), row("b", 0.2, 0.71, 0.04), row("c", 0.2, 0.8, 0.03)]


def test_the_shortest_meets_every_limit_with_all_of_k_space_and_has_the_most_room():
    tolerance = {"acc": 0.7, "fa_error": 0.05}
    assert choices(ROWS, tolerance) == {"csd": "c"}
    assert choices(ROWS, {"acc": 0.7}) == {"csd": "a"}
    assert "is c (2 min 0 s, 20% of the pilot)" in answer(ROWS, tolerance)[0]
    assert "k (0 min 30 s" in answer(ROWS, tolerance)[1]
    assert [each["limited_by_noise"] for each in judged(ROWS, tolerance)] == ["none", "none", "none", "fa_error"]


def test_a_tolerance_under_the_references_noise_is_called_so():
    none, warning = answer(ROWS, {"fa_error": 0.02})
    assert "The best fa_error is 0.030, by c" in none
    assert warning.startswith("Warning: this pilot can't show fa_error of 0.02")


def test_a_cohorts_mean_is_only_of_protocols_that_every_scan_has():
    [mean], partial = pooled({"one": ROWS[1:3], "two": [row("a", 0.1, 0.6, 0.03)]}, {"acc": 0.7})
    assert (mean["acc"], mean["scans"], mean["scans_within"], partial) == (0.75, 2, 1, ["b with csd"])
