from dataclasses import replace

import numpy as np
import pytest

from kqfold.sources.afq import AFQCohort
from kqfold.studies.classify.evaluate import Results
from kqfold.studies.classify.extracted import ProfileSource
from kqfold.studies.classify.prepare import gather
from kqfold.studies.classify.splits import rounds
from kqfold.studies.classify.train import validate


def results(study, scans, test=()):
    dataset = gather(study, scans, test)
    methods = study.compared([scan.entry for scan in scans])
    return Results(study, dataset, {method.name: validate(dataset, study, method) for method in methods})


def test_an_effect_is_found_and_located_and_shuffled_labels_give_chance(make_scans, make_study):
    found = results(make_study(shuffles=30), make_scans())
    assert found.schemes == ["cv", "60/40", "90/10"]
    assert found.scores("logistic", "cv")["auc"][0] > 0.95
    assert found.permutation_test("logistic")["shuffled_auc"] == pytest.approx(0.5, abs=0.08)
    assert found.permutation_test("logistic")["shuffled_p"] == pytest.approx(1 / 31)
    shares, intervals = found.drivers("logistic")
    assert np.argwhere(shares > shares.max() / 3).tolist() == [[1, 2], [1, 3], [1, 4]]
    assert (intervals[:, 0] > 0).tolist() == [False, True, False]
    labels, log_odds, _ = found.tested("logistic", "cv")
    assert shares.sum() == pytest.approx(log_odds[:, labels].mean() - log_odds[:, ~labels].mean(), rel=0.01)


def test_a_second_session_does_not_give_a_person_away(make_scans, make_study):
    scans = [replace(scan, entry=replace(scan.entry, session=s)) for scan in make_scans(40, effect=0) for s in "12"]
    found = results(make_study(splits=["cv"]), scans)
    assert len(found.tested("logistic", "cv")[0]) == 40
    assert found.scores("logistic", "cv")["auc"][0] < 0.7


@pytest.mark.parametrize("method", ["logistic", {"method": "tangent-net", "epochs": 5}])
def test_a_held_out_scan_has_no_effect_on_its_fold_mates(make_scans, make_study, method):
    study = make_study(methods=[method], splits=["60/40"])
    dataset = gather(study, make_scans())
    changed, other, *_ = np.flatnonzero(rounds(dataset.members, "60/40", 3, 1, study.seed)[0][0].test)
    dataset.arrays["tensors"][other, 1] = np.nan  # filled with a mean that must leave out `changed`
    before = validate(dataset, study, study.methods[0])["60/40"][0]
    dataset.arrays["tensors"][changed] *= 3
    after = validate(dataset, study, study.methods[0])["60/40"][0]
    assert np.flatnonzero(np.abs(after - before) > 1e-7).tolist() == [changed]


def test_a_site_that_passes_for_the_disease_is_caught(make_scans, make_study):
    # Each of four sites scans mostly one group, and has a signature of its own. There is no disease effect.
    def site(number):
        return (number % 2 + (number % 10 == 0)) % 2 + 2 * (number // 2 % 2)

    scans = make_scans(60, effect=0, attributes=lambda number: {"site": str(site(number))})
    for number, scan in enumerate(scans):
        scan.profiles.tensors[0, 2 * site(number) : 2 * site(number) + 2] *= 2
    found = results(make_study(splits=["cv", "sites"]), scans)
    assert found.scores("logistic", "cv")["auc"][0] > 0.8
    assert found.scores("covariates", "cv")["auc"][1] > 0.5
    assert found.scores("logistic", "sites")["auc"][0] < 0.65


def test_a_test_cohort_is_scored_and_never_trained_on(make_scans, make_study):
    study, scans = make_study(test_cohort="other"), make_scans()
    found, alone = results(study, scans, make_scans(10, seed=1)), results(make_study(), scans)
    assert len(found.tested("logistic", "external")[0]) == 10
    assert found.scores("logistic", "external")["auc"][0] > 0.95
    np.testing.assert_array_equal(found.tested("logistic", "cv")[1], alone.tested("logistic", "cv")[1])


def test_tangent_net_matches_the_baseline_on_real_als_profiles(real_data, make_study):
    cohort = AFQCohort(source="afq", nodes=real_data / "als/nodes.csv.gz", subjects=real_data / "als/subjects.csv")
    settings = {"label": "class", "patients": "ALS", "positions": 26, "splits": ["cv"], "folds": 6, "repeats": 1}
    study = make_study(methods=["tangent-net"], tracts=["Left Corticospinal", "Right Corticospinal"], **settings)
    found = results(study, ProfileSource(cohort.entries(real_data), cohort.nodes).read())
    assert found.scores("logistic", "cv")["auc"][0] > 0.7
    assert found.scores("tangent-net", "cv")["auc_gain"][0] >= 0
