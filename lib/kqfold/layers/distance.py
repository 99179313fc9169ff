"""The invariant head: from points on a manifold to numbers that no isometry changes."""

from torch import Tensor, nn

from kqfold.manifolds.base import Manifold


class Distances(nn.Module):
    """Each point's distance to the Fréchet mean: (batch, *space, channel, *point) -> (batch, points).

    The mean is that of all points, or with `by_channel` of the point's own channel.
    """

    def __init__(self, manifold: Manifold, *, by_channel: bool = False, squared: bool = False) -> None:
        super().__init__()
        self.manifold, self.by_channel, self.squared = manifold, by_channel, squared

    def forward(self, field: Tensor) -> Tensor:
        axis = -self.manifold.ndim - 1
        points = field.flatten(1, axis - 1).transpose(1, 2) if self.by_channel else field.flatten(1, axis)
        distances = self.manifold.dist(self.manifold.mean(points).unsqueeze(axis), points).flatten(1)
        return distances.square() if self.squared else distances
