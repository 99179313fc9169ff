"""What the Euclidean networks share: a scan's tensors as an image of tracts by positions, with six channels."""

import numpy as np
import torch
from torch import Tensor

from kqfold.methods.classify.linear import MIN_STD
from kqfold.methods.classify.neural import NeuralClassifier, ScoreNetwork

ENTRIES = 0, 1, 2, 4, 5, 8  # the upper triangle of a flattened tensor


class ImageNetwork(ScoreNetwork):
    """A network that reads a scan's tensors as a standardised image."""

    entries: Tensor
    centre: Tensor  # (T, P, 6)
    spread: Tensor  # (6,)

    def __init__(self, tracts: int, positions: int) -> None:
        super().__init__()
        self.register_buffer("entries", torch.tensor(ENTRIES), persistent=False)
        self.register_buffer("centre", torch.zeros(tracts, positions, len(ENTRIES)))
        self.register_buffer("spread", torch.ones(len(ENTRIES)))

    def vectors(self, tensors: Tensor) -> Tensor:
        """(..., 3, 3) -> (..., 6)"""
        return tensors.flatten(-2).index_select(-1, self.entries)

    def standardise_to(self, tensors: Tensor) -> None:
        """As with photographs, each pixel loses its training mean, and each channel is brought to unit variance."""
        vectors = self.vectors(tensors)
        self.centre.copy_(vectors.mean(0))
        self.spread.copy_((vectors - self.centre).std((0, 1, 2)).clamp_min(MIN_STD))

    def image(self, tensors: Tensor) -> Tensor:
        """(B, T, P, 3, 3) -> (B, 6, T, P)"""
        return ((self.vectors(tensors) - self.centre) / self.spread).movedim(-1, 1)


class ImageClassifier(NeuralClassifier):
    """Takes the image's statistics from the training scans before it trains."""

    network: ImageNetwork

    def learn(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        self.network.standardise_to(torch.from_numpy(inputs).to(self.network.device))
        super().learn(inputs, labels)
