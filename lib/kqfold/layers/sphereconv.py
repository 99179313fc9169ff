"""DeepSphere's graph convolution and U-net, on the HEALPix hemisphere. Signals are (channel, voxel, point)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kqfold.sphere import healpix

TERMS = 4


def chebyshev(nside: int, terms: int = TERMS) -> np.ndarray:
    """(terms, points, points): Chebyshev polynomials of the graph Laplacian, folded onto the hemisphere."""
    laplacian = healpix.fold(healpix.laplacian(nside), nside)
    polynomials = [np.eye(len(laplacian)), laplacian]
    while len(polynomials) < terms:
        polynomials.append(2 * laplacian @ polynomials[-1] - polynomials[-2])
    return np.stack(polynomials)


class SphereConv(nn.Module):
    """The sum over t of T_t(L) X W_t, plus a bias. The graphs are small enough that dense products are fastest."""

    polynomials: Tensor

    def __init__(self, in_channels: int, out_channels: int, polynomials: np.ndarray) -> None:
        super().__init__()
        terms = len(polynomials)
        self.register_buffer("polynomials", torch.tensor(polynomials[1:]).mT.float().contiguous(), persistent=False)
        self.weight = nn.Parameter(torch.randn(terms, out_channels, in_channels) * (2 / (terms * in_channels)) ** 0.5)
        self.bias = nn.Parameter(torch.full((out_channels, 1), 0.01))

    def forward(self, signal: Tensor) -> Tensor:
        _, out_channels, in_channels = self.weight.shape
        points, flat = signal.shape[-1], signal.flatten(1)
        total = torch.addmm(self.bias, self.weight[0], flat)
        for polynomial, weight in zip(self.polynomials, self.weight[1:], strict=True):
            # Filtering costs far more than mixing, so it is done on the side with fewer channels.
            if in_channels <= out_channels:
                total = torch.addmm(total, weight, (signal @ polynomial).flatten(1))
            else:
                total = torch.addmm(total.view(-1, points), (weight @ flat).view(-1, points), polynomial)
        return total.view(out_channels, -1, points)


class SphereUNet(nn.Module):
    """Seven SphereConv layers: four down from nside 8 to 1, and three up with skips, to one channel."""

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        first, second, third, bottom, fifth, sixth = widths
        polynomials = {nside: chebyshev(nside) for nside in (8, 4, 2, 1)}
        inputs = (in_channels, first, second, third, bottom + third, fifth + second, sixth + first)
        layers = zip(inputs, (*widths, 1), (8, 4, 2, 1, 2, 4, 8), strict=True)
        self.convolutions = nn.ModuleList(SphereConv(given, made, polynomials[nside]) for given, made, nside in layers)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)

    def forward(self, signal: Tensor) -> Tensor:
        """(channel, voxel, 384) -> (voxel, 384)"""
        skips = []
        for depth, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=False)):
            signal = convolution(signal)
            signal = norm(signal.flatten(1)[None]).relu_().view_as(signal)
            if depth < 3:
                skips.append(signal)
                signal = nn.functional.avg_pool1d(signal, 4)
            else:
                signal = torch.cat([nn.functional.interpolate(signal, scale_factor=4), skips.pop()])
        return self.convolutions[-1](signal)[0]
