"""The 3-D CNN of Lin et al. (Medical Physics, 2019), as we read it."""

from collections.abc import Sequence

from torch import Tensor, nn

from kqfold.methods.base import check_widths
from kqfold.methods.fod.blocks import BlockNetwork
from kqfold.methods.fod.harmonics import DegreeZScore, HarmonicsMethod, channels
from kqfold.methods.registry import Size
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.sphere import sh
from kqfold.training.recipe import Recipe

WIDTHS = {"small": (128, 128, 192, 192), "paper": (1024, 512, 512, 256)}


class CNN3DNetwork(BlockNetwork):
    """Two 2 x 2 x 2 convolutions bring a voxel's 3 x 3 x 3 neighbourhood to a point, and three dense layers follow."""

    margin = 1

    def __init__(self, shells: int, widths: Sequence[int]) -> None:
        super().__init__()
        check_widths(widths, range(4, 5))
        first, second, third, fourth = widths
        self.scale = DegreeZScore(shells)
        self.convolutions = nn.Sequential(
            nn.Conv3d(channels(shells), first, 2), nn.ReLU(), nn.Conv3d(first, second, 2), nn.ReLU()
        )
        self.dense = nn.Sequential(
            nn.Linear(second, third), nn.ReLU(), nn.Linear(third, fourth), nn.ReLU(), nn.Linear(fourth, sh.COEFFICIENTS)
        )

    def forward(self, block: Tensor) -> Tensor:
        return self.dense(self.convolutions(self.scale(block).movedim(-1, 1)).movedim(1, -1)) * FULL_VOXEL


class CNN3D(HarmonicsMethod):
    """The method `cnn-3d`."""

    label = "3-D CNN"
    recipes = {
        "small": Recipe(epochs=80, batch=3, learning_rate=0.001, optimiser="muon", weight_decay=0.7),
        "paper": Recipe(epochs=1000, batch=4, learning_rate=0.0005),
    }

    def __init__(self, size: Size, shells: int = 1, widths: Sequence[int] | None = None) -> None:
        super().__init__(size)
        self.network = CNN3DNetwork(shells, widths or WIDTHS[size])
