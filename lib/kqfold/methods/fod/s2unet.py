"""The voxel-wise spherical U-net of Sedlar et al. (CDMRI 2020), as we read it.

Signals are even SH series, held as (coefficient, voxel, channel).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kqfold.methods.base import check_widths
from kqfold.methods.fod.blocks import BlockNetwork
from kqfold.methods.fod.harmonics import DegreeZScore, HarmonicsMethod
from kqfold.methods.registry import Size
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.sphere import healpix, sh
from kqfold.training.recipe import Recipe

WIDTHS = {"small": (8, 12, 16), "paper": (32, 64, 128)}
DEPTH = {"small": 1, "paper": 2}  # convolutions at each level, on the way down and again on the way up
NSIDE = {"small": 4, "paper": 8}  # of the grid for ReLU; a finer one aliases less, and so is nearer to equivariant


class ZonalConv(nn.Module):
    """Convolution with kernels that are symmetric about an axis: one matrix mixes the channels of each degree."""

    order: Tensor

    def __init__(self, in_channels: int, out_channels: int, lmax: int) -> None:
        super().__init__()
        self.register_buffer("order", torch.tensor(sh.degrees(lmax) // 2), persistent=False)
        self.weight = nn.Parameter(torch.randn(lmax // 2 + 1, in_channels, out_channels) * (2 / in_channels) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, series: Tensor) -> Tensor:
        """Degrees above `lmax` are dropped, which is the U-net's pooling."""
        mixed = series[: len(self.order)] @ self.weight.index_select(0, self.order)
        mixed[0] += self.bias
        return mixed


class GridReLU(nn.Module):
    """ReLU of a series' values on the sphere, fitted again up to `out_lmax`. A higher one is the U-net's unpooling."""

    to_grid: Tensor
    to_series: Tensor

    def __init__(self, in_lmax: int, out_lmax: int, nside: int) -> None:
        super().__init__()
        given, made = (sh.basis(healpix.hemisphere(nside), lmax) for lmax in (in_lmax, out_lmax))
        self.register_buffer("to_grid", torch.tensor(given).float(), persistent=False)
        self.register_buffer("to_series", torch.tensor(np.linalg.pinv(made)).float(), persistent=False)

    def forward(self, series: Tensor) -> Tensor:
        return (self.to_series @ (self.to_grid @ series.flatten(1)).relu_()).unflatten(1, series.shape[1:])


class S2UNetwork(BlockNetwork):
    """Each level down lowers the band limit by 2, from 8. Skips are concatenated."""

    margin = 0

    def __init__(self, shells: int, widths: Sequence[int], depth: int, nside: int) -> None:
        super().__init__()
        check_widths(widths, range(2, 5))

        def level(given: int, index: int, out_lmax: int) -> nn.Sequential:
            lmax, layers = sh.LMAX - 2 * index, nn.Sequential()
            for remaining in reversed(range(depth)):
                layers.append(ZonalConv(given, given := widths[index], lmax))
                layers.append(GridReLU(lmax, lmax if remaining else out_lmax, nside))
            return layers

        bottom, inputs = len(widths) - 1, (shells + 1, *widths)
        above = [min(sh.LMAX - 2 * index + 2, sh.LMAX) for index in range(len(widths))]
        self.scale = DegreeZScore(shells)
        self.down = nn.ModuleList(level(inputs[index], index, sh.LMAX - 2 * index) for index in range(bottom))
        self.bottom = level(inputs[bottom], bottom, above[bottom])
        self.up = nn.ModuleList(level(sum(widths[i : i + 2]), i, above[i]) for i in reversed(range(bottom)))
        self.last = ZonalConv(widths[0], 1, sh.LMAX)
        nn.init.zeros_(self.last.weight)

    def forward(self, block: Tensor) -> Tensor:
        scores = self.scale(block).flatten(0, 3)
        b0 = nn.functional.pad(scores[:, :1], (0, sh.COEFFICIENTS - 1))
        series = torch.cat([b0, scores[:, 1:]], 1).unflatten(1, (-1, sh.COEFFICIENTS)).permute(2, 0, 1).contiguous()
        skips = []
        for level in self.down:
            skips.append(series := level(series))
        series = self.bottom(series)
        for level in self.up:
            series = level(torch.cat([series, skips.pop()], -1))
        return self.last(series)[..., 0].T.unflatten(0, block.shape[:4]) * FULL_VOXEL


class S2UNet(HarmonicsMethod):
    """The method `s2-unet`. `widths` are the channels at each level."""

    label = "Spherical U-net"
    recipes = {
        "small": Recipe(epochs=14, batch=1, learning_rate=0.03),
        "paper": Recipe(epochs=1000, batch=4, learning_rate=0.002),
    }

    def __init__(self, size: Size, shells: int = 1, widths: Sequence[int] | None = None) -> None:
        super().__init__(size)
        self.network = S2UNetwork(shells, widths or WIDTHS[size], DEPTH[size], NSIDE[size])
