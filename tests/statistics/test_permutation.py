"""Corrected p-values, against the literal definitions and on null cohorts."""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from kqfold.statistics.permutation import corrected_p, enhanced
from kqfold.statistics.regression import Responses, least_squares

sys.path.append(str(Path(__file__).resolve().parents[2]))

from benchmarks.stats import group_p, null_cohort


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(-4, 4), min_size=2, max_size=14), st.integers(1, 13))
def test_enhancement_is_its_integral_within_each_tract(heights, split):
    t, edges = np.array(heights, float), np.array([0, min(split, len(heights) - 1), len(heights)])
    expected = np.zeros(len(t))
    for start, stop in pairwise(edges):
        for sign in (1, -1):
            for level in range(1, 5):  # between whole numbers the extents do not change
                labels = ndimage.label(sign * t[start:stop] >= level)[0]
                expected[start:stop] += (
                    (labels > 0) * np.bincount(labels)[labels] ** 0.5 * (level**3 - (level - 1) ** 3) / 3
                )
    np.testing.assert_allclose(enhanced(t, edges), expected)


def test_p_values_are_those_of_refitting_each_permutation():
    design, values, edges = null_cohort(np.random.default_rng(3), 24, 2, 6)
    values[:, 2:5] += 0.03 * design[:, 1:2]

    def fitted(rows, y):
        known = np.isfinite(y)
        estimate, squares = np.linalg.lstsq(rows[known], y[known])[:2]
        if not len(squares):  # these people don't fix the permuted design
            return 0, None
        variance = squares[0] / (known.sum() - rows.shape[1]) * np.linalg.inv(rows[known].T @ rows[known])[1, 1]
        return estimate[1] / np.sqrt(variance), y - rows @ estimate

    def scores(rows, table):
        return enhanced(np.array([fitted(rows, y)[0] for y in table]), edges)

    residuals, random = [fitted(np.delete(design, 1, 1), y)[1] for y in values.T], np.random.default_rng([7, 0])
    null = np.array([scores(design[random.permutation(24)], residuals).max() for _ in range(120)])
    expected = (1 + (null[:, None] >= scores(design, values.T)).sum(axis=0)) / 121
    assert expected.min() < 0.2
    np.testing.assert_allclose(group_p(design, values, edges, 120, 7), expected)


def test_null_cohorts_are_seldom_significant():
    least = [np.nanmin(group_p(*null_cohort(np.random.default_rng(seed)), 99, seed)) for seed in range(300)]
    assert 0.02 < np.mean(np.array(least) <= 0.05) < 0.09  # three standard errors either side of 5%


def test_threads_do_not_change_p_values(monkeypatch):
    design, values, edges = null_cohort(np.random.default_rng(0))
    responses, results = Responses.of(values), []
    for count in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        results.append(corrected_p(design, [[1], [2, 3]], responses, least_squares(design, responses), edges, 400, 0))
    np.testing.assert_array_equal(*results)
