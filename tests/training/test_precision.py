import numpy as np
import pytest
import torch
from torch import nn

from kqfold.training import precision
from kqfold.training.loop import fit
from kqfold.training.network import Network
from kqfold.training.precision import has_bfloat16, mixed_precision
from kqfold.training.recipe import Recipe


class Marked(Network):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = nn.Linear(2, 2), []

    def loss(self, batch):
        with mixed_precision():
            marked = self.layer(batch["x"])
        plain = self.layer(marked.float())
        self.seen.append((marked.dtype, plain.dtype))
        return plain.square().mean()


@pytest.mark.parametrize(
    ("asked", "native", "used"),
    [("mixed", True, torch.bfloat16), ("mixed", False, torch.float32), ("float32", True, torch.float32)],
)
def test_only_marked_layers_of_a_training_step_are_bfloat16(monkeypatch, asked, native, used):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: native)
    network, batches = Marked(), [{"x": np.ones((3, 2), "f4")}]
    fit(network, Recipe(epochs=1, batch=3, learning_rate=0.1, precision=asked), lambda _: batches, 1, lambda: batches)
    assert network.seen == [(used, torch.float32), (torch.float32, torch.float32)]


def test_cards_before_ampere_have_no_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(7, 5), (8, 0)][device.index])
    assert [has_bfloat16.__wrapped__(torch.device("cuda", index)) for index in (0, 1)] == [False, True]
