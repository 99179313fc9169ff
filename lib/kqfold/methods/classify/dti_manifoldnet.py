"""DTI-ManifoldNet (Chakraborty et al., IPMI 2019), at the widths of its authors' code."""

from itertools import pairwise
from typing import ClassVar

from torch import Tensor, nn

from kqfold.layers.distance import Distances
from kqfold.layers.wfm import WeightedMean
from kqfold.manifolds.base import Manifold
from kqfold.manifolds.spd import SPD
from kqfold.methods.classify.neural import LayersAndHead, NeuralClassifier
from kqfold.methods.registry import Size
from kqfold.training.recipe import Recipe

# The small size is narrower. Both have the same windows.
CHANNELS = {"paper": (1, 4, 8, 16, 16, 8), "small": (1, 2, 2, 2, 4, 4)}
WINDOWS = 3, 3, 3, 2, 2
MIN_VARIANCE = 1e-10  # torch's own is more than that of ODFs' squared distances


class ManifoldNet(LayersAndHead):
    """Weighted Fréchet means over the image of tracts by positions, then squared distances and two linear maps.

    The distances vary little between scans, so the head learns slowly unless `standardise` adds a batch norm.
    """

    def __init__(
        self, manifold: Manifold, size: Size, shape: tuple[int, ...], hidden: int, activation: bool, standardise: bool
    ) -> None:
        super().__init__(size)
        for (before, after), window in zip(pairwise(CHANNELS[size]), WINDOWS, strict=True):
            # A window stops short of leaving one point, whose distance to its own mean would say nothing.
            kernel = min(window, shape[0]), max(min(window, shape[1] - 1), 1)
            self.layers.append(WeightedMean(manifold, before, after, kernel, activation, sharp=size == "small"))
            shape = tuple(length - width + 1 for length, width in zip(shape, kernel, strict=True))
        count = shape[0] * shape[1] * CHANNELS[size][-1]
        self.head = nn.Sequential(
            Distances(manifold, by_channel=True, squared=True),
            *([nn.BatchNorm1d(count, eps=MIN_VARIANCE, affine=False)] if standardise else []),
            nn.Linear(count, hidden),
            nn.Linear(hidden, 2),
        )

    def forward(self, points: Tensor) -> Tensor:
        return self.score(points.unsqueeze(3))


class DTIManifoldNet(NeuralClassifier):
    """The method `dti-manifoldnet`."""

    label = "DTI-ManifoldNet"
    recipes: ClassVar = {
        "small": Recipe(epochs=25, batch=8, learning_rate=0.005),
        "paper": Recipe(epochs=150, batch=2, learning_rate=5e-5, schedule="constant"),
    }

    def __init__(self, size: Size, tracts: int, positions: int, standardise: bool = False) -> None:
        super().__init__(size)
        self.network = ManifoldNet(SPD(), size, (tracts, positions), 128, activation=False, standardise=standardise)
