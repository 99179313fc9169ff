"""DeepSphere's graph convolution and U-net, on the HEALPix hemisphere.

Signals are (channel, point, voxel): filtering, mixing channels and pooling then all work on long rows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kqfold.layers.chebyshev import Chebyshev
from kqfold.layers.wide import wide_product
from kqfold.sphere import healpix

TERMS = 4  # Chebyshev polynomials, of degree 0 to 3
CHILDREN = 4  # of a pixel, which follow one another in NESTED order


def graph(nside: int) -> Chebyshev:
    """The Chebyshev polynomials of the Laplacian of the HEALPix hemisphere at this resolution."""
    return Chebyshev(healpix.fold(healpix.laplacian(nside), nside), TERMS)


def _mix(weight: Tensor, signal: Tensor) -> Tensor:
    """(out, in) and (in, point, voxel) -> (1, out, point x voxel)"""
    return wide_product(weight[None], signal.flatten(1)[None])


class SphereConv(nn.Module):
    """The sum over t of T_t(L) X W_t, plus a bias. It filters on the side with fewer channels."""

    def __init__(self, in_channels: int, out_channels: int, polynomials: Chebyshev) -> None:
        super().__init__()
        self.polynomials, terms = polynomials, polynomials.terms
        self.weight = nn.Parameter(torch.randn(terms, out_channels, in_channels) * (2 / (terms * in_channels)) ** 0.5)
        self.bias = nn.Parameter(torch.full((out_channels, 1), 0.01))

    def forward(self, signal: Tensor, coarse: Tensor | None = None) -> Tensor:
        """`coarse`, on the next coarser grid, is unpooled to give the first input channels."""
        terms, out_channels, in_channels = self.weight.shape
        plane = signal.shape[1:]
        if coarse is None and in_channels <= out_channels:
            filtered = self.polynomials(signal).flatten(0, 1)
            return _mix(self.weight.permute(1, 2, 0).flatten(1), filtered).add_(self.bias).view(-1, *plane)
        weight = self.weight.transpose(0, 1).flatten(0, 1)
        mixed = _mix(weight[:, -len(signal) :], signal)
        if coarse is not None:
            # Mixing commutes with unpooling, and costs a quarter as much before it.
            parents = _mix(weight[:, : len(coarse)], coarse).view(len(weight), -1, 1, plane[1])
            mixed = mixed.view(len(weight), -1, CHILDREN, plane[1]) + parents
        return self.polynomials(mixed.view(out_channels, terms, *plane)) + self.bias[..., None]


class SphereUNet(nn.Module):
    """Seven SphereConv layers: four down from nside 8 to 1, and three up with skips, to one channel."""

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        first, second, third, bottom, fifth, sixth = widths
        graphs = {nside: graph(nside) for nside in (8, 4, 2, 1)}
        inputs = (in_channels, first, second, third, bottom + third, fifth + second, sixth + first)
        layers = zip(inputs, (*widths, 1), (8, 4, 2, 1, 2, 4, 8), strict=True)
        self.convolutions = nn.ModuleList(SphereConv(c_in, c_out, graphs[nside]) for c_in, c_out, nside in layers)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)

    def forward(self, signal: Tensor) -> Tensor:
        """(channel, 384, voxel) -> (384, voxel)"""
        skips: list[Tensor] = []
        for depth, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=False)):
            signal = convolution(signal) if depth < 4 else convolution(skips.pop(), signal)
            signal = norm(signal.view(1, len(signal), -1)).relu_().view_as(signal)
            if depth < 3:
                skips.append(signal)
                signal = signal.unflatten(1, (-1, CHILDREN)).sum(2, dtype=signal.dtype) / CHILDREN
        return self.convolutions[-1](skips.pop(), signal).squeeze(0)
