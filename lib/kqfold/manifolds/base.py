"""What a layer may ask of a manifold."""

from abc import ABC, abstractmethod

from torch import Tensor


class Manifold(ABC):
    """Points and tangent vectors fill the last `ndim` axes of a tensor. The axes before them broadcast."""

    ndim: int

    @abstractmethod
    def exp(self, base: Tensor, tangent: Tensor) -> Tensor:
        """The end of the geodesic that leaves `base` along `tangent`."""

    @abstractmethod
    def log(self, base: Tensor, point: Tensor) -> Tensor:
        """The tangent vector at `base` that leads to `point`."""

    @abstractmethod
    def dist(self, first: Tensor, second: Tensor) -> Tensor:
        """The geodesic distance, with a finite gradient where the points coincide."""

    @abstractmethod
    def project(self, base: Tensor, vector: Tensor) -> Tensor:
        """The tangent vector at `base` that is nearest an ambient one."""

    @abstractmethod
    def mean(self, points: Tensor) -> Tensor:
        """The Fréchet mean: (..., K, *point) -> (..., *point)."""

    def weighted_logs(self, base: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        """Sums of logs: base (..., *point), points (..., K, *point), weights (J, K) -> (..., J, *point)."""
        logs = self.log(base.unsqueeze(-self.ndim - 1), points)
        return (weights @ logs.flatten(-self.ndim)).unflatten(-1, logs.shape[-self.ndim :])
