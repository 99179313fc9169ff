"""ManifoldNet's layer: weighted Fréchet means of a window."""

import math

import torch
from torch import Tensor, nn

from kqfold.layers.volterra import trelu, windows
from kqfold.manifolds.base import Manifold


class WeightedMean(nn.Module):
    """(batch, *space, in, *point) -> (batch, *smaller space, out, *point), unpadded.

    Each output is one Karcher step from the window's plain mean, which all outputs share. In flat space that step
    lands on the weighted mean; here it misses by the cube of the window's spread. Weights are squared and sum to one.
    They start uniformly random, or with `sharp` each output starts on a few members, so that detail survives a stack.
    """

    def __init__(
        self,
        manifold: Manifold,
        in_channels: int,
        out_channels: int,
        kernel: tuple[int, ...],
        activation: bool = False,
        sharp: bool = False,
    ) -> None:
        super().__init__()
        self.manifold, self.kernel, self.activation = manifold, kernel, activation
        shape = out_channels, math.prod(kernel) * in_channels
        self.roots = nn.Parameter((4 * torch.randn(shape)).softmax(1).sqrt() if sharp else torch.rand(shape))

    @property
    def weights(self) -> Tensor:
        """(out, window x in), each row non-negative with a sum of one."""
        return nn.functional.normalize(self.roots, dim=1).square()

    def forward(self, field: Tensor) -> Tensor:
        points = windows(field, self.kernel, pad=False)
        anchor = self.manifold.mean(points)
        step = self.manifold.weighted_logs(anchor, points, self.weights)
        anchor = anchor.unsqueeze(-self.manifold.ndim - 1)
        return trelu(self.manifold, anchor, step) if self.activation else self.manifold.exp(anchor, step)
