import itertools
import threading

import numpy as np
import pytest
import torch

from kqfold import threads
from kqfold.errors import InputError
from kqfold.training import feed as feeding
from kqfold.training.feed import AHEAD, feed

CARD = torch.device("meta")


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "available", lambda: 2)


def draws(count):
    random = np.random.default_rng(0)
    return ({"x": random.random(3), "thread": threading.get_ident()} for _ in range(count))


@pytest.mark.parametrize("count", [0, 1, 20])
def test_batches_drawn_ahead_are_the_same_in_the_same_order(count):
    with feed(draws(count), CARD) as fed:
        assert [list(batch["x"]) for batch in fed] == [list(batch["x"]) for batch in draws(count)]


@pytest.mark.parametrize(("device", "allowed", "apart"), [("meta", 2, True), ("meta", 1, False), ("cpu", 2, False)])
def test_only_a_card_with_a_thread_to_spare_is_fed_by_another(monkeypatch, device, allowed, apart):
    monkeypatch.setattr(threads, "available", lambda: allowed)
    with feed(draws(5), torch.device(device)) as fed:
        assert {batch["thread"] != threading.get_ident() for batch in fed} == {apart}


def test_an_error_arrives_after_the_batches_before_it():
    def failing():
        yield from draws(2)
        raise InputError("a damaged file")

    with feed(failing(), CARD) as fed:
        assert len(list(itertools.islice(fed, 2))) == 2
        with pytest.raises(InputError, match="damaged"):
            next(fed)


def test_leaving_early_ends_the_thread_with_few_batches_drawn():
    numbers, before = itertools.count(), set(threading.enumerate())
    with feed(({"x": number} for number in numbers), CARD) as fed:
        next(fed)
    assert set(threading.enumerate()) <= before
    assert next(numbers) <= 1 + AHEAD


def test_a_card_gets_dense_pinned_copies(monkeypatch):
    asked, empty = [], torch.empty
    monkeypatch.setattr(torch, "empty", lambda *a, pin_memory, **k: asked.append(pin_memory) or empty(*a, **k))
    monkeypatch.setattr(feeding.torch.cuda, "device", lambda device: torch.no_grad())
    arrays = {"turned": np.arange(6, dtype="f4").reshape(2, 3).T[::-1], "flags": np.eye(2) > 0, "one": np.array(7)}
    with feed([arrays], torch.device("cuda")) as fed:
        (batch,) = fed
    assert asked == [True] * 3
    for key, array in arrays.items():
        assert batch[key].is_contiguous()
        np.testing.assert_array_equal(batch[key].numpy(), array, strict=True)
