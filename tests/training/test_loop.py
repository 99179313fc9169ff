import json

import numpy as np
import pytest
import torch
from torch import nn

from kqfold.errors import InputError
from kqfold.training import loop
from kqfold.training.checkpoint import Checkpoint
from kqfold.training.model import read_description, read_weights, write_model
from kqfold.training.network import Network, find_device
from kqfold.training.recipe import Recipe

RECIPE = Recipe(epochs=6, batch=8, learning_rate=0.05)


class Line(Network):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.05), nn.Linear(8, 1))

    def loss(self, batch):
        return (self.layers(batch["x"])[:, 0] - batch["y"]).square().mean()


def batches(random, sign=1):
    for x in random.normal(size=(5, 16, 2)).astype("f4"):
        yield {"x": x, "y": sign * (x[:, 0] - 2 * x[:, 1])}


def validation(sign=1):
    return lambda: batches(np.random.default_rng(9), sign)


def interrupt(checkpoint, monkeypatch, recipe=RECIPE):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    epochs = iter(range(3))
    with pytest.raises(StopIteration):
        loop.fit(Line(), recipe, lambda random: (next(epochs), batches(random))[1], 5, validation(), checkpoint)


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
@pytest.mark.parametrize(("key", "epochs_left"), [("same", 3), ("other", 6)])
def test_a_resumed_training_ends_as_an_unbroken_one(tmp_path, monkeypatch, key, epochs_left, optimiser):
    recipe = RECIPE.model_copy(update={"optimiser": optimiser})
    unbroken, resumed, calls = Line(), Line(), []
    history = loop.fit(unbroken, recipe, batches, 5, validation())
    assert history[-1]["validation"] < history[0]["validation"] / 4
    interrupt(Checkpoint(tmp_path / "state", "same"), monkeypatch, recipe)
    checkpoint = Checkpoint(tmp_path / "state", key)
    again = loop.fit(resumed, recipe, lambda random: calls.append(1) or batches(random), 5, validation(), checkpoint)
    assert len(calls) == epochs_left
    assert [epoch["training"] for epoch in again] == [epoch["training"] for epoch in history]
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_the_best_validation_epoch_is_kept():
    network = Line()
    scores = [epoch["validation"] for epoch in loop.fit(network, RECIPE, batches, 5, validation(-1))]
    assert loop.mean_loss(network, validation(-1)()) == min(scores) < scores[-1]


def test_divergence_is_an_error():
    with pytest.raises(InputError, match="learning_rate"):
        loop.fit(Line(), RECIPE, lambda random: batches(random, np.inf), 5)


def test_cuda_that_is_not_there_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in ("cuda", "cuda:1", "gpu"):
        with pytest.raises(InputError, match=name):
            find_device(name)


def test_a_damaged_or_newer_model_is_refused(tmp_path):
    write_model(tmp_path, {"task": "fod"}, {"weight": np.eye(3)[:, ::-1]})
    assert np.array_equal(read_weights(tmp_path)["weight"], np.eye(3)[:, ::-1])
    (tmp_path / "weights.safetensors").write_bytes(b"cut off")
    (tmp_path / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="damaged"):
        read_weights(tmp_path)
    with pytest.raises(InputError, match="format 99"):
        read_description(tmp_path)
