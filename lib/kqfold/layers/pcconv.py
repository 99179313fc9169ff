"""Parametric continuous convolution (PCConv) over voxels and q-space.

A small network, the hypernetwork, turns the coordinates of each pair of q-space points into one
weight a channel. The weights are the same in every voxel, so a whole pass is one batched matrix
product. Features are (batch, channel, direction, x, y, z): in that order neither the angular
pass nor the mixing of channels has to move any data.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from kqfold.layers.qspace import Embedding, Pairs
from kqfold.layers.taps import along_axes
from kqfold.layers.wide import wide_product


@dataclass(frozen=True)
class Kernel:
    """The size of a hypernetwork: its two hidden widths and its number of Fourier bands."""

    hidden: tuple[int, int]
    bands: int


class Hypernetwork(nn.Module):
    """Coordinates (..., E) to one kernel weight for each channel (..., C)."""

    def __init__(self, channels: int, kernel: Kernel, embedding: Embedding) -> None:
        super().__init__()
        self.embedding, self.bands = embedding, kernel.bands
        first, second = kernel.hidden
        last = nn.Linear(second, channels)
        self.layers = nn.Sequential(
            nn.Linear(embedding.width(kernel.bands), first),
            nn.LeakyReLU(0.1),
            nn.Linear(first, second),
            nn.LeakyReLU(0.1),
            last,
        )
        if embedding.mended:
            # Weights near 1 pass the signal on. Torch's own start shrinks it at every layer.
            nn.init.ones_(last.bias)

    def forward(self, coordinates: Tensor) -> Tensor:
        weights: Tensor = self.layers(self.embedding.encode(coordinates, self.bands))
        return weights


class PCConv(nn.Module):
    """A depthwise continuous convolution, then a linear mix of the channels.

    A `spatial` layer is the factorised form: three taps along each image axis in turn, then the
    angular pass, all four drawn from one hypernetwork.
    """

    def __init__(
        self,
        channels_in: int,
        channels_out: int,
        kernel: Kernel,
        embedding: Embedding,
        spatial: bool = False,
    ) -> None:
        super().__init__()
        self.spatial, self.mended = spatial, embedding.mended
        self.hypernetwork = Hypernetwork(channels_in, kernel, embedding)
        self.mix = nn.Linear(channels_in, channels_out)
        nn.init.zeros_(self.mix.bias)
        if self.mended:
            nn.init.normal_(self.mix.weight, std=channels_in**-0.5)

    def forward(self, features: Tensor, pairs: Pairs) -> Tensor:
        """(B, C_in, Q_in, X, Y, Z) to (B, C_out, Q_out, X, Y, Z)."""
        batch, channels, _, *space = features.shape
        if self.spatial:
            features = self._along_axes(features, pairs)
        weights = self.hypernetwork(pairs.coordinates) * pairs.measure[..., None]
        summed = wide_product(weights.permute(0, 3, 1, 2).flatten(0, 1).contiguous(), features.flatten(3).flatten(0, 1))
        mixed = wide_product(self.mix.weight.expand(batch, -1, -1), summed.view(batch, channels, -1), self.mix.bias)
        return mixed.unflatten(2, (-1, *space))

    def _along_axes(self, features: Tensor, pairs: Pairs) -> Tensor:
        """The three spatial passes, in which each direction sees only itself."""
        taps = self.hypernetwork(pairs.taps).permute(2, 0, 4, 1, 3)  # (axis, B, C, Q, tap)
        if self.mended:
            # Taps that sum to 1 leave a flat image as it is, at its edge and with an axis cut off.
            side = taps[..., 0] * pairs.connected.T[:, :, None, None] / 3
            taps = torch.stack([side, 1 - 2 * side, side], dim=-1)
        return along_axes(features.flatten(0, 2), taps.flatten(1, 3), replicate=self.mended).view(features.shape)


class PCConvBlock(nn.Module):
    """A pointwise and a factorised PCConv side by side, with an optional skip."""

    def __init__(
        self,
        channels_in: int,
        branches: tuple[int, int],
        kernel: Kernel,
        embedding: Embedding,
        residual: bool,
    ) -> None:
        super().__init__()
        self.residual = residual
        self.pointwise = PCConv(channels_in, branches[0], kernel, embedding)
        self.factorised = PCConv(channels_in, branches[1], kernel, embedding, spatial=True)

    def forward(self, features: Tensor, pairs: Pairs) -> Tensor:
        both = torch.cat([self.pointwise(features, pairs), self.factorised(features, pairs)], 1).relu_()
        if not self.residual:
            return both
        # The published block rectifies the sum again, which changes nothing: neither term is
        # ever negative.
        return both + features if both.requires_grad else both.add_(features)
