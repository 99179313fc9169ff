"""MVC-Net (Bouza et al., IPMI 2021). The paper gives no widths: these are our reading of its weight counts."""

from itertools import pairwise
from typing import ClassVar

from torch import Tensor, nn

from kqfold.layers.distance import Distances
from kqfold.layers.volterra import MVC, Anchor
from kqfold.manifolds.base import Manifold
from kqfold.manifolds.spd import SPD
from kqfold.methods.classify.neural import LayersAndHead, NeuralClassifier
from kqfold.methods.registry import Size
from kqfold.training.recipe import Recipe

CHANNELS = 16, 16, 16, 16, 8
WINDOW = 4
HIDDEN = 104
LONGEST_STEP = 2.0  # further than white matter lies from grey


class VolterraNetwork(LayersAndHead):
    """Five unpadded layers along the tracts, which are the input channels, each with a tReLU; then distances."""

    def __init__(
        self, manifold: Manifold, layer: type[MVC], size: Size, tracts: int, positions: int, anchor: Anchor
    ) -> None:
        super().__init__(size)
        for before, after in pairwise((tracts, *CHANNELS)):
            window = min(WINDOW, positions)
            self.layers.append(layer(manifold, before, after, (window,), anchor=anchor, pad=False, activation=True))
            positions -= window - 1
        self.head = nn.Sequential(
            Distances(manifold), nn.Linear(positions * CHANNELS[-1], HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2)
        )

    def forward(self, tensors: Tensor) -> Tensor:
        return self.score(tensors.transpose(1, 2))


class MVCNet(NeuralClassifier):
    """The method `mvc-net`. `anchor` is the base point of each window's tangent space."""

    label = "MVC-Net"
    layer: ClassVar[type[MVC]] = MVC
    recipes: ClassVar = {
        "small": Recipe(epochs=25, batch=16, learning_rate=0.002),
        "paper": Recipe(epochs=200, batch=16, learning_rate=0.005, schedule="constant"),
    }

    def __init__(self, size: Size, tracts: int, positions: int, anchor: Anchor = "mean") -> None:
        super().__init__(size)
        self.network = VolterraNetwork(SPD(LONGEST_STEP), self.layer, size, tracts, positions, anchor)
