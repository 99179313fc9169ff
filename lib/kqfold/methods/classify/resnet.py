"""ResNet-34 (He et al., CVPR 2016) on vectorised tensors. The MVVS paper only names it, so the rest is our reading."""

from typing import ClassVar

from torch import Tensor, nn

from kqfold.methods.classify.vectorised import ENTRIES, ImageClassifier, ImageNetwork
from kqfold.methods.registry import Size
from kqfold.training.recipe import Recipe

BLOCKS = 3, 4, 6, 3
WIDTH = {"paper": 64, "small": 8}  # of the first stage. Each later one doubles it.


def _convolution(before: int, after: int, window: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, window, stride, window // 2, bias=False), nn.BatchNorm2d(after))


class BasicBlock(nn.Module):
    """One that widens also halves the image."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        last = _convolution(after, after, 3)
        # Each block starts as its shortcut (Goyal et al., 2017), or 34 layers learn little but noise from a cohort.
        nn.init.zeros_(last.get_parameter("1.weight"))
        self.residual = nn.Sequential(_convolution(before, after, 3, stride), nn.ReLU(), last)
        self.shortcut = nn.Identity() if before == after else _convolution(before, after, 1, stride)

    def forward(self, image: Tensor) -> Tensor:
        return (self.residual(image) + self.shortcut(image)).relu()


class ResidualNetwork(ImageNetwork):
    """ResNet-34's layers on the image of tracts by positions, `width` channels wide in the first stage."""

    def __init__(self, width: int, tracts: int, positions: int) -> None:
        super().__init__(tracts, positions)
        self.layers = nn.Sequential(_convolution(len(ENTRIES), width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        widths = [width << stage for stage, count in enumerate(BLOCKS) for _ in range(count)]
        self.layers.extend(map(BasicBlock, [width, *widths], widths))
        self.head = nn.Linear(widths[-1], 2)

    def forward(self, tensors: Tensor) -> Tensor:
        return self.head(self.layers(self.image(tensors)).mean((2, 3))).diff()[:, 0]


class ResNet34(ImageClassifier):
    """The method `resnet-34`."""

    label = "ResNet-34"
    recipes: ClassVar = {
        "small": Recipe(epochs=25, batch=16, learning_rate=0.005),
        "paper": Recipe(epochs=200, batch=32, learning_rate=0.001),
    }

    def __init__(self, size: Size, tracts: int, positions: int) -> None:
        super().__init__(size)
        self.network = ResidualNetwork(WIDTH[size], tracts, positions)
