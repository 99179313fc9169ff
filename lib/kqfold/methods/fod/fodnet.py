"""FOD-Net (Zeng et al., bioRxiv 2021), run as a convolution and not patch by patch."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kqfold.methods.base import check_widths
from kqfold.methods.fod.blocks import BlockMethod, BlockNetwork, Voxels, ZScore
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.fod.tiled import MAX_TISSUE, weighted_mean
from kqfold.methods.registry import Size
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.sphere import sh
from kqfold.training.network import Batch
from kqfold.training.recipe import Recipe

# Widths are those after the gate, which halves a layer's output.
WIDTHS = {"small": (48, 64), "paper": (128, 256, 512, 1024)}
HEADS = {"small": (32,), "paper": (512, 256, 256, 256, 256)}


def gated(widths: Sequence[int]) -> list[nn.Module]:
    """Dense layers, each with batch norm and a gated linear unit."""
    return [
        layer
        for width_in, width_out in itertools.pairwise(widths)
        for layer in (nn.Linear(width_in, 2 * width_out), nn.BatchNorm1d(2 * width_out), nn.GLU())
    ]


class FODNetwork(BlockNetwork):
    """Unpadded 3 x 3 x 3 convolutions, a shared dense layer, then a head for each degree that corrects the input."""

    def __init__(self, widths: Sequence[int], heads: Sequence[int]) -> None:
        super().__init__()
        check_widths(widths, range(1, 9))
        check_widths(heads, range(1, 9))
        self.margin = len(widths)
        self.scale, self.target_scale = ZScore(sh.COEFFICIENTS), ZScore(sh.COEFFICIENTS)
        self.convolutions = nn.Sequential()
        for width_in, width_out in itertools.pairwise((sh.COEFFICIENTS, *widths)):
            self.convolutions.extend([nn.Conv3d(width_in, 2 * width_out, 3), nn.BatchNorm3d(2 * width_out), nn.GLU(1)])
        self.shared = nn.Sequential(*gated([widths[-1]] * 2))
        self.heads = nn.ModuleList()
        for degree in range(0, sh.LMAX + 1, 2):
            last = nn.Linear(heads[-1], 2 * (2 * degree + 1))
            for parameter in last.parameters():
                nn.init.zeros_(parameter)
            self.heads.append(nn.Sequential(*gated([widths[-1], *heads]), last, nn.GLU()))

    def forward(self, block: Tensor) -> Tensor:
        scores = self.scale(block)
        shared = self.shared(self.convolutions(scores.movedim(-1, 1)).movedim(1, -1).flatten(0, 3))
        centres = self.inside(scores)
        correction = torch.cat([head(shared) for head in self.heads], -1)
        return self.target_scale.restore(centres + correction.view_as(centres))

    def observe(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().observe(arrays)
        self.target_scale.observe(arrays["target"][arrays["mask"] > 0, : sh.COEFFICIENTS])

    def loss(self, batch: Batch) -> Tensor:
        """The mean squared error of the z-scores."""
        return weighted_mean((self.error(batch) / self.target_scale.spread).square().mean(-1), batch["mask"])


class FODNet(BlockMethod):
    """The method `fod-net`. `widths` are those of its convolutions, and `heads` of each degree's dense layers."""

    label = "FOD-Net"
    recipes = {
        "small": Recipe(epochs=16, batch=1, learning_rate=0.002, optimiser="muon", weight_decay=0.5),
        "paper": Recipe(epochs=1000, batch=4, learning_rate=0.0005),
    }

    def __init__(self, size: Size, widths: Sequence[int] | None = None, heads: Sequence[int] | None = None) -> None:
        super().__init__(size)
        self.network = FODNetwork(widths or WIDTHS[size], heads or HEADS[size])

    def features(self, short: ShortScan, voxels: Voxels) -> np.ndarray:
        fods = short.aliased[voxels][..., : sh.COEFFICIENTS]
        return fods / np.maximum(fods[..., :1] / (MAX_TISSUE * FULL_VOXEL), 1)
