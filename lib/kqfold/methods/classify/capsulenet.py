"""CapsuleNet (Sabour et al., NeurIPS 2017) on vectorised tensors. The MVVS paper only names it.

In our reading its 9 x 9 windows are padded, since two don't fit 12 tracts otherwise, and it has no decoder.
"""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from kqfold.methods.classify.vectorised import ENTRIES, ImageClassifier, ImageNetwork
from kqfold.methods.registry import Size
from kqfold.training.network import Batch
from kqfold.training.recipe import Recipe

WIDTHS = {"paper": (256, 32), "small": (16, 4)}  # channels of the first layer, and kinds of primary capsule
WINDOW = 9
PRIMARY, CLASS = 8, 16  # the capsules' dimensions
ROUNDS = 3  # of dynamic routing, as published
PRESENT, ABSENT, ABSENT_WEIGHT = 0.9, 0.1, 0.5  # of the margin loss
TINY = 1e-12  # keeps the gradient of a length finite at zero


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(-1) + TINY).sqrt()


def squash(vectors: Tensor) -> Tensor:
    """A vector of length s keeps its direction, and gets the length s^2 / (1 + s^2)."""
    length = _length(vectors).unsqueeze(-1)
    return vectors * (length / (1 + length.square()))


def route(votes: Tensor) -> Tensor:
    """(B, class, primary capsule, 16) -> (B, class, 16): a capsule's vote counts most for the class that agrees."""
    agreement = torch.zeros_like(votes[..., :1])
    for remaining in reversed(range(ROUNDS)):
        capsules = squash(agreement.softmax(1).mT @ votes)
        if remaining:
            agreement = agreement + votes @ capsules.mT
    return capsules.squeeze(2)


class CapsuleNetwork(ImageNetwork):
    """A convolution, primary capsules, and dynamic routing to a capsule for each class, under the margin loss."""

    def __init__(self, channels: int, kinds: int, tracts: int, positions: int) -> None:
        super().__init__(tracts, positions)
        self.layers = nn.Sequential(
            nn.Conv2d(len(ENTRIES), channels, WINDOW, padding=WINDOW // 2),
            nn.ReLU(),
            nn.Conv2d(channels, kinds * PRIMARY, WINDOW, stride=2, padding=WINDOW // 2),
        )
        count = kinds * math.ceil(tracts / 2) * math.ceil(positions / 2)
        # Scaled so that the class capsules start neither empty nor saturated, however many vote.
        self.transforms = nn.Parameter(torch.randn(2, count, PRIMARY, CLASS) / math.sqrt(count))

    def lengths(self, tensors: Tensor) -> Tensor:
        """(B, 2): of the controls' and the patients' capsules, each between 0 and 1."""
        primary = squash(self.layers(self.image(tensors)).movedim(1, -1).reshape(len(tensors), -1, PRIMARY))
        return _length(route(torch.einsum("bni,cnio->bcno", primary, self.transforms)))

    def forward(self, tensors: Tensor) -> Tensor:
        return self.lengths(tensors).log().diff()[:, 0]

    def loss(self, batch: Batch) -> Tensor:
        lengths, present = self.lengths(batch["inputs"]), torch.stack([1 - batch["labels"], batch["labels"]], 1)
        short, long = (PRESENT - lengths).relu().square(), (lengths - ABSENT).relu().square()
        return (batch["weights"] * (present * short + ABSENT_WEIGHT * (1 - present) * long).sum(1)).mean()


class CapsuleNet(ImageClassifier):
    """The method `capsulenet`."""

    label = "CapsuleNet"
    recipes: ClassVar = {
        "small": Recipe(epochs=25, batch=16, learning_rate=0.001),
        "paper": Recipe(epochs=200, batch=32, learning_rate=0.001),
    }

    def __init__(self, size: Size, tracts: int, positions: int) -> None:
        super().__init__(size)
        self.network = CapsuleNetwork(*WIDTHS[size], tracts, positions)
