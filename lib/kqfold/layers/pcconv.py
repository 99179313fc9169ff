"""Parametric continuous convolution (PCConv) over voxels and q-space.

A small network, the hypernetwork, turns the coordinates of each pair of q-space points into one
weight a channel. The weights are the same in every voxel, so a whole pass is one batched matrix
product. Features are (batch, channel, direction, x, y, z): in that order neither the angular
pass nor the mixing of channels has to move any data.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from kqfold.layers.qspace import Embedding, Pairs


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
        batch, _, _, *space = features.shape
        if self.spatial:
            features = self._along_axes(features, pairs)
        weights = self.hypernetwork(pairs.coordinates) * pairs.measure[..., None]
        summed = weights.permute(0, 3, 1, 2).contiguous() @ features.flatten(3)
        mixed = torch.baddbmm(self.mix.bias[:, None], self.mix.weight.expand(batch, -1, -1), summed.flatten(2))
        return mixed.unflatten(2, (-1, *space))

    def _along_axes(self, features: Tensor, pairs: Pairs) -> Tensor:
        """The three spatial passes, in which each direction sees only itself.

        Each is a product with a tridiagonal matrix, which trains two to three times faster on a
        CPU than a grouped convolution. It also moves its axis to the end, so that three of them
        restore the order.
        """
        shape = features.shape
        taps = self.hypernetwork(pairs.taps).permute(2, 0, 4, 1, 3)  # (axis, B, C, Q, tap)
        if self.mended:
            # Taps that sum to 1 leave a flat image as it is, at its edge and with an axis cut off.
            side = taps[..., 0] * pairs.connected.T[:, :, None, None] / 3
            taps = torch.stack([side, 1 - 2 * side, side], dim=-1)
        for weights, length in zip(taps, shape[3:], strict=True):
            shifts = _shifts(length, features, replicate=self.mended)
            band = (weights.reshape(-1, 3) @ shifts.flatten(1)).view(-1, length, length)
            features = features.reshape(len(band), length, math.prod(shape[3:]) // length).mT @ band
        return features.view(shape)


def _shifts(length: int, like: Tensor, replicate: bool) -> Tensor:
    """(tap, from, to): 1 where the tap of voxel `to` reads voxel `from`."""
    voxels = torch.arange(length, device=like.device)
    read = voxels + torch.arange(-1, 2, device=like.device)[:, None]
    if replicate:
        read = read.clamp(0, length - 1)
    return (voxels[:, None] == read[:, None, :]).to(like.dtype)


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
        both = torch.cat([self.pointwise(features, pairs), self.factorised(features, pairs)], 1)
        # The published block rectifies the sum again, which changes nothing: neither term is
        # ever negative.
        return both.relu_() + features if self.residual else both.relu_()
