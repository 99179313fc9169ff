import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kqfold.studies.comparison import rank_ranges
from kqfold.studies.runs import convergence

EPOCHS = np.arange(30)
SETTLED, FALLING = 1 + np.exp(-EPOCHS / 3), 2 - EPOCHS / 40


def history(training, validation=None):
    validation = [None] * len(training) if validation is None else validation
    return [{"training": ours, "validation": theirs} for ours, theirs in zip(training, validation, strict=True)]


@pytest.mark.parametrize(
    ("training", "validation", "expected"),
    [
        (SETTLED, SETTLED, "converged"),
        (FALLING, FALLING, "not converged"),
        (FALLING, 1 + (EPOCHS - 10) ** 2 / 200, "converged"),  # it overfits, and the best epoch is kept
        (SETTLED, np.r_[100, FALLING[1:]], "not converged"),  # a bad first epoch hides nothing
        (np.exp(-EPOCHS / 3), None, "converged"),  # though it still falls by the same factor
        (FALLING, None, "not converged"),
        (np.r_[SETTLED[:25], [1.5] * 5], None, "not converged"),
        (np.full(30, 0.69), None, "did not learn"),
        (SETTLED[:5], SETTLED[:5], "too few epochs"),
    ],
)
def test_verdicts(training, validation, expected):
    assert convergence(history(training, validation)) == expected


def test_given_weights_may_have_nothing_to_learn():
    assert convergence(history([0.3] * 9, [0.3] * 9), warm=True) == "converged"


def test_methods_tie_unless_they_differ_by_more_than_either_ones_seeds():
    scores = {"steady": [5.0, 5.1], "shaky": [5.2, 6.0], "classical": [5.3], "worst": [9.0, 9.1]}
    assert rank_ranges(scores, False) == {"steady": (1, 2), "shaky": (1, 3), "classical": (2, 3), "worst": (4, 4)}
    assert rank_ranges({"a": [1.0], "b": [1.0]}, True) == {"a": (1, 2), "b": (1, 2)}
    assert rank_ranges({}, True) == {}


@given(st.lists(st.lists(st.integers(0, 50), min_size=1, max_size=2), min_size=1, max_size=6), st.booleans())
def test_the_place_by_any_one_seed_lies_within_the_rank(seeds, higher):
    ranks = rank_ranges({str(index): values for index, values in enumerate(seeds)}, higher)
    for seed in (0, -1):
        order = np.argsort([-values[seed] if higher else values[seed] for values in seeds])
        assert all(ranks[str(index)][0] <= place <= ranks[str(index)][1] for place, index in enumerate(order, 1))
