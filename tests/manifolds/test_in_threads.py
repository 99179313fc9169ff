import threading

import pytest
import torch

from kqfold.manifolds import compiled
from kqfold.manifolds.compiled import in_threads


@pytest.fixture(params=["torch's threads", "a pool"], autouse=True)
def _three_threads(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr("kqfold.threads.available", lambda: 3)
    if request.param == "a pool":
        monkeypatch.setattr(compiled, "_parallel", None)


@pytest.mark.parametrize("count", [0, 1, 2, 10])
def test_each_item_is_done_once_and_results_keep_their_order(count):
    assert [item for part in in_threads(count, lambda run: range(count)[run]) for item in part] == list(range(count))


def test_the_runs_are_under_way_together():
    meeting = threading.Barrier(3, timeout=30)
    assert sorted(in_threads(3, lambda _: meeting.wait())) == [0, 1, 2]


def test_an_error_in_a_run_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_threads(3, lambda run: 1 / (run.start - 1))
