"""Manifold-valued convolution (MVC), its separable second-order Volterra series (MVVS), and the tangent ReLU."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from kqfold.layers.volterra_compiled import volterra
from kqfold.layers.volterra_kernels import Layer
from kqfold.manifolds.base import Manifold
from kqfold.manifolds.compiled import is_compiled
from kqfold.manifolds.sphere import MEAN_STEPS, Sphere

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


def _window_voxels(field: Tensor, kernel: tuple[int, ...], pad: bool) -> Tensor:
    """(batch, *output shape, window size) positions among the voxels of the whole batch."""
    space = field.shape[1 : len(kernel) + 1]
    indices = window_indices(space, kernel, pad, field.device)
    starts = torch.arange(len(field), device=field.device) * math.prod(space)
    return starts.view(-1, *[1] * indices.ndim) + indices


def windows(field: Tensor, kernel: tuple[int, ...], pad: bool) -> Tensor:
    """(batch, *space, channel, *point) -> (batch, *space, window x channel, *point), channel fastest."""
    rank, voxels = len(kernel), _window_voxels(field, kernel, pad)
    # Selecting along the first axis copies whole rows, forward and backward.
    gathered = field.flatten(0, rank).index_select(0, voxels.flatten())
    return gathered.view(*voxels.shape[:-1], -1, *field.shape[rank + 2 :])


def trelu(manifold: Manifold, anchor: Tensor, tangent: Tensor) -> Tensor:
    """Exp(ReLU(Log x)) at the anchor, given the log. ReLU can leave the tangent space, so its result is projected."""
    return manifold.exp(anchor, manifold.project(anchor, tangent.relu()))


class MVC(nn.Module):
    """Manifold-valued convolution of a window's points x_k: y = Exp_m(sum_k w_k Log_m x_k) (Bouza et al., 2021).

    It maps (batch, *space, in_channels, *point) to (batch, *space, out_channels, *point). A window spans all input
    channels.

    Args:
        manifold: Where the points lie.
        in_channels: Points a voxel in the input.
        out_channels: Points a voxel in the output.
        kernel: The window's size along each spatial axis.
        anchor: m is the window's Fréchet mean, or the centre voxel's middle channel.
        pad: Replicate the border, so that the output has the input's size.
        activation: Follow the layer with a tangent ReLU at the same anchor, which keeps the output local.
    """

    sums = 1
    gain = 0.0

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

    def forward(self, field: Tensor) -> Tensor:
        if type(self.manifold) is Sphere and is_compiled(field):
            return self._compiled(field)
        axis = -self.manifold.ndim - 1
        points = windows(field, self.kernel, self.pad)
        anchor = self.manifold.mean(points) if self.anchor == "mean" else points.select(axis, self.centre)
        tangent, *factors = self.manifold.weighted_logs(anchor, points, self.weight.flatten(0, 1)).chunk(
            self.sums, axis
        )
        anchor = anchor.unsqueeze(axis)
        if factors:
            tangent = torch.add(tangent, self.manifold.project(anchor, factors[0] * factors[1]), alpha=self.gain)
        return trelu(self.manifold, anchor, tangent) if self.activation else self.manifold.exp(anchor, tangent)

    def _compiled(self, field: Tensor) -> Tensor:
        voxels = _window_voxels(field, self.kernel, self.pad)
        steps = MEAN_STEPS[field.dtype] if self.anchor == "mean" else 0
        layer = Layer(self.weight.shape[1], float(self.gain), bool(self.activation), self.centre, steps)
        out = volterra(field.flatten(0, -3), voxels.flatten(0, -2), self.weight.flatten(0, 1), layer)
        return out.unflatten(0, voxels.shape[:-1])


class MVVS(MVC):
    """Manifold-valued Volterra series of second order: y = Exp_m(a + gain Proj_m(b * c)).

    a, b and c are three weighted sums of the window's Logs, as in `MVC`, whose arguments it takes, and * is the
    elementwise product. On a sphere of N coordinates that product is about sqrt(N) times smaller than a, which `gain`
    makes up for.
    """

    sums = 3

    def __init__(self, *args: object, gain: float = 1.0, **options: object) -> None:
        super().__init__(*args, **options)  # type: ignore[arg-type]
        self.gain = gain
        with torch.no_grad():
            self.weight[2] = 0  # starts as an MVC; were both factors zero, neither would get a gradient
