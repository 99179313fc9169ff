import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score

from kqfold.metrics.classification import auc, paired_difference, roc, scores, wilson_interval

LABELS = np.arange(40) < 16
PEOPLE = np.arange(40)


@given(st.integers(0, 1000), st.integers(0, 3))
def test_scores_agree_with_scikit_learn_ties_included(seed, decimals):
    random = np.random.default_rng(seed)
    log_odds = (random.normal(size=(3, 40)) + LABELS - 0.5).round(decimals)
    ours = {name: value for name, (value, _, _) in scores(LABELS, log_odds, PEOPLE).items()}
    assert ours == pytest.approx(
        {
            "auc": np.mean([roc_auc_score(LABELS, row) for row in log_odds]),
            "accuracy": np.mean([accuracy_score(LABELS, row > 0) for row in log_odds]),
            "sensitivity": np.mean([recall_score(LABELS, row > 0) for row in log_odds]),
            "specificity": np.mean([recall_score(~LABELS, row <= 0) for row in log_odds]),
        }
    )
    counts = random.integers(1, 4, (1, 40))
    assert auc(LABELS, log_odds[:1], counts) == pytest.approx(
        roc_auc_score(LABELS, log_odds[0], sample_weight=counts[0])
    )
    false, true = roc(LABELS, log_odds)
    assert np.trapezoid(true, false) == pytest.approx(ours["auc"], abs=0.002)


@pytest.mark.parametrize("right", [0, 7, 20])
def test_wilson_interval_agrees_with_scipy(right):
    assert wilson_interval(right / 20, 20) == pytest.approx(tuple(binomtest(right, 20).proportion_ci(method="wilson")))


def test_the_auc_interval_covers_the_truth():
    random, truth = np.random.default_rng(0), norm.cdf(1 / np.sqrt(2))
    intervals = [scores(LABELS, random.normal(size=(1, 40)) + LABELS, PEOPLE)["auc"][1:] for _ in range(150)]
    assert 0.88 < np.mean([low < truth < high for low, high in intervals]) < 0.99


def test_neither_repeats_nor_relatives_narrow_an_interval():
    log_odds = np.random.default_rng(0).normal(size=(1, 40)) + LABELS
    alone = scores(LABELS, log_odds, PEOPLE)
    copied = scores(np.tile(LABELS, 3), np.tile(log_odds, (5, 3)), np.tile(PEOPLE, 3))
    np.testing.assert_allclose(list(copied.values()), list(alone.values()))


def test_pairing_sees_a_gain_that_separate_intervals_hide():
    second = np.random.default_rng(0).normal(size=(1, 40)) + 0.5 * LABELS
    first = second + 0.3 * LABELS
    gain, low, high = paired_difference(auc, LABELS, first, second, PEOPLE)
    assert 0 < low < gain < high
    assert scores(LABELS, first, PEOPLE)["auc"][1] < scores(LABELS, second, PEOPLE)["auc"][0]


def test_a_perfect_score_has_an_interval_that_narrows_with_more_people():
    lows = []
    for count in (8, 40):
        labels = np.arange(count) % 2 == 0
        log_odds, people = labels[None] - 0.5, np.arange(count)
        found, low, high = scores(labels, log_odds, people)["auc"]
        assert found == high == 1
        assert scores(labels, -log_odds, people)["auc"] == pytest.approx((0, 0, 1 - low))
        assert paired_difference(auc, labels, log_odds, 2 * log_odds, people) == (0, low - 1, 1 - low)
        lows.append(low)
    assert 0.5 < lows[0] < 0.7 < 0.85 < lows[1] < 0.95


def test_the_auc_interval_covers_a_truth_near_one_in_a_small_cohort():
    random, labels, truth = np.random.default_rng(0), np.arange(20) < 10, 0.95
    draws = random.normal(size=(300, 1, 20)) + labels * norm.ppf(truth) * np.sqrt(2)
    intervals = [scores(labels, log_odds, np.arange(20))["auc"][1:] for log_odds in draws]
    assert np.mean([low < truth < high for low, high in intervals]) > 0.93
