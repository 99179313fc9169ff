"""Manifold-valued convolution (MVC), its separable second-order Volterra series (MVVS), and the tangent ReLU."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from kqfold.manifolds.base import Manifold

Anchor = Literal["mean", "centre"]


def window_indices(shape: tuple[int, ...], kernel: tuple[int, ...], pad: bool, device: torch.device) -> Tensor:
    """(*output shape, window size) flat positions in a field. Padding replicates the border."""
    rank = len(shape)
    flat = torch.zeros((), dtype=torch.long, device=device)
    for axis, (size, width) in enumerate(zip(shape, kernel, strict=True)):
        starts = (
            torch.arange(size, device=device) - width // 2 if pad else torch.arange(size - width + 1, device=device)
        )
        positions = (starts[:, None] + torch.arange(width, device=device)).clamp(0, size - 1)
        view = [1] * 2 * rank
        view[axis], view[rank + axis] = positions.shape
        flat = flat * size + positions.view(view)
    return flat.flatten(rank)


def windows(field: Tensor, kernel: tuple[int, ...], pad: bool) -> Tensor:
    """(batch, *space, channel, *point) -> (batch, *space, window x channel, *point), channel fastest."""
    rank = len(kernel)
    indices = window_indices(field.shape[1 : rank + 1], kernel, pad, field.device)
    # Selecting along the first axis copies whole rows, forward and backward.
    starts = torch.arange(len(field), device=field.device) * math.prod(field.shape[1 : rank + 1])
    gathered = field.flatten(0, rank).index_select(0, (starts[:, None] + indices.flatten()).flatten())
    return gathered.view(len(field), *indices.shape[:-1], -1, *field.shape[rank + 2 :])


def trelu(manifold: Manifold, anchor: Tensor, tangent: Tensor) -> Tensor:
    """Exp(ReLU(Log x)) at the anchor, given the log. ReLU can leave the tangent space, so its result is projected."""
    return manifold.exp(anchor, manifold.project(anchor, tangent.relu()))


class MVC(nn.Module):
    """Exp of a weighted sum of a window's logs: (batch, *space, in, *point) -> (batch, *space, out, *point).

    A window spans all input channels. Its anchor is its Fréchet mean, or the centre voxel's middle channel.
    `activation` follows the layer with a tReLU at that same anchor, which keeps the output local.
    """

    sums = 1

    def __init__(
        self,
        manifold: Manifold,
        in_channels: int,
        out_channels: int,
        kernel: tuple[int, ...],
        *,
        anchor: Anchor = "mean",
        pad: bool = True,
        activation: bool = False,
    ) -> None:
        super().__init__()
        if anchor not in ("mean", "centre"):
            raise ValueError(f"anchor must be 'mean' or 'centre', not {anchor!r}")
        self.manifold, self.kernel, self.anchor, self.pad, self.activation = manifold, kernel, anchor, pad, activation
        members = math.prod(kernel) * in_channels
        self.centre = sum(width // 2 * math.prod(kernel[axis + 1 :]) for axis, width in enumerate(kernel))
        self.centre = self.centre * in_channels + in_channels // 2
        self.weight = nn.Parameter(torch.randn(self.sums, out_channels, members) / math.sqrt(members))

    def combine(self, anchor: Tensor, sums: tuple[Tensor, ...]) -> Tensor:
        return sums[0]

    def forward(self, field: Tensor) -> Tensor:
        axis = -self.manifold.ndim - 1
        points = windows(field, self.kernel, self.pad)
        anchor = self.manifold.mean(points) if self.anchor == "mean" else points.select(axis, self.centre)
        sums = self.manifold.weighted_logs(anchor, points, self.weight.flatten(0, 1))
        anchor = anchor.unsqueeze(axis)
        tangent = self.combine(anchor, sums.chunk(self.sums, axis))
        return trelu(self.manifold, anchor, tangent) if self.activation else self.manifold.exp(anchor, tangent)


class MVVS(MVC):
    """MVC plus the Hadamard product of two more weighted sums, projected onto the tangent space.

    `gain` scales the product. On a sphere of N coordinates it is about sqrt(N) times smaller than the linear term.
    """

    sums = 3

    def __init__(self, *args: object, gain: float = 1.0, **options: object) -> None:
        super().__init__(*args, **options)  # type: ignore[arg-type]
        self.gain = gain
        with torch.no_grad():
            self.weight[2] = 0  # starts as an MVC; were both factors zero, neither would get a gradient

    def combine(self, anchor: Tensor, sums: tuple[Tensor, ...]) -> Tensor:
        return torch.add(sums[0], self.manifold.project(anchor, sums[1] * sums[2]), alpha=self.gain)
