"""Tangent-Net: an MVC layer under a head that suits small cohorts. It is kqfold's own, not the paper's.

MVC-Net's head measures distances within one scan, so it is blind to a change in all its tensors and to the direction
of any change. This head takes each tensor's Log at the training cohort's mean for that position instead. A sparse
group penalty, set at the level of sampling noise, then keeps only the tracts and measures that stand out from it.
"""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from kqfold.layers.volterra import MVC
from kqfold.manifolds.spd import SPD
from kqfold.methods.classify.neural import NeuralClassifier, ScoreNetwork
from kqfold.methods.registry import Size
from kqfold.training.network import Batch
from kqfold.training.recipe import Recipe

WINDOW = 5
SMOOTHING = 0.75, 2.0  # the MVC channels start as Gaussians of these widths, in positions
OUTLIER = 3.0  # standard deviations at which a feature saturates
# In standard errors of a weight's gradient. Noise that is shrunk by the first has the second as its root mean square.
SPARSITY, GROUP_SPARSITY = 0.5, 0.65


def _measures() -> Tensor:
    """(8, 3, 3): what is read off a whitened Log, in the mean tensor's axes with the principal one last."""
    diagonals = [0, 0, 1], [1, 1, 0], [1, 1, 1], [-1, -1, 2], [1, -1, 0]  # axial, radial, size, anisotropy, flatness
    turns = torch.zeros(3, 3, 3)
    turns[[0, 1, 2], [0, 0, 1], [1, 2, 2]] = 1
    return torch.cat([torch.tensor(diagonals).float().diag_embed(), turns])


class TangentNetwork(ScoreNetwork):
    """Tensors (B, T, P, 3, 3) -> log odds (B,), linear in standardised measures of their Logs at the cohort's mean."""

    reference: Tensor  # (T, P, 1, 3, 3)
    readout: Tensor  # (T, P, 9, measure)

    def __init__(self, tracts: int, positions: int, convolve: bool) -> None:
        super().__init__()
        self.manifold = SPD()
        self.layer: nn.Module = nn.Identity()
        if convolve:
            self.layer = MVC(self.manifold, 1, len(SMOOTHING), (1, WINDOW), anchor="centre")
            offsets = (torch.arange(WINDOW) - WINDOW // 2) / torch.tensor(SMOOTHING)[:, None]
            self.layer.weight.data[0] = (-0.5 * offsets.square()).softmax(-1)
        shape = tracts, positions, len(SMOOTHING) if convolve else 1, len(_measures())
        self.register_buffer("reference", torch.eye(3).repeat(tracts, positions, 1, 1, 1))
        self.register_buffer("readout", torch.zeros(tracts, positions, 9, shape[-1]))
        self.standardise = nn.BatchNorm1d(math.prod(shape), affine=False)
        self.weight, self.bias = nn.Parameter(torch.zeros(shape)), nn.Parameter(torch.zeros(1))
        self.penalty = 0.0

    def refer_to(self, typical: Tensor) -> None:
        """Take Logs at these tensors (T, P, 3, 3)."""
        values, vectors = torch.linalg.eigh(typical)
        whiten = vectors / values.sqrt().unsqueeze(-2)
        self.reference.copy_(typical.unsqueeze(2))
        self.readout.copy_(torch.einsum("tpia,mab,tpjb->tpijm", whiten, _measures(), whiten).flatten(2, 3))

    def forward(self, tensors: Tensor) -> Tensor:
        # Scans and channels share a reference and a readout, so they go together on the axis before the matrices.
        field = self.layer(tensors.unsqueeze(3)).movedim(0, 2)
        features = self.manifold.log(self.reference, field.flatten(2, 3)).flatten(-2) @ self.readout
        standard = self.standardise(features.unflatten(2, (len(tensors), -1)).movedim(2, 0).flatten(1))
        return (standard / OUTLIER).tanh() @ (OUTLIER * self.weight.flatten()) + self.bias

    def loss(self, batch: Batch) -> Tensor:
        groups = self.weight.flatten(1, 2)  # one for each tract and measure
        grouped = math.sqrt(groups.shape[1]) * groups.norm(dim=1).sum()
        return super().loss(batch) + self.penalty * (SPARSITY * groups.abs().sum() + GROUP_SPARSITY * grouped)


class TangentNet(NeuralClassifier):
    """The method `tangent-net`. `penalty` scales the sparse group lasso, and `convolve` keeps the MVC layer."""

    label = "Tangent-Net"
    network: TangentNetwork
    recipes: ClassVar = dict.fromkeys(("small", "paper"), Recipe(epochs=100, batch=128, learning_rate=0.005))

    def __init__(self, size: Size, tracts: int, positions: int, penalty: float = 1.0, convolve: bool = True) -> None:
        super().__init__(size)
        if penalty < 0:
            raise ValueError("penalty must not be negative")
        self.penalty = penalty
        self.network = TangentNetwork(tracts, positions, convolve)

    def learn(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        self.network.refer_to(torch.from_numpy(self.typical))
        # The standard error of the loss's gradient for a standardised feature that has nothing to do with the labels:
        # at log odds of zero, that gradient is a quarter of the difference between the groups' means.
        self.network.penalty = self.penalty * 0.25 * math.sqrt(1 / labels.sum() + 1 / (~labels).sum())
        super().learn(inputs, labels)
