"""The unit hypersphere, where the square root of a density lives."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from kqfold.manifolds.base import Manifold

# Below this squared angle, or this 1 - cosine, a series replaces each closed form: those divide zero by zero.
SERIES = 1e-3
MIN_COSINE = -1 + 1e-6  # the least cosine: the antipode has no log
# The mean's iteration shrinks its error by about a third of the points' largest variance, some 30 times a step.
MEAN_STEPS = {torch.float32: 2, torch.float64: 20}


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)


def _cosines(points: Tensor, vector: Tensor) -> Tensor:
    """(..., K, N), (..., N) -> (..., K)"""
    return (points @ vector.unsqueeze(-1)).squeeze(-1)


def _mix(weights: Tensor, points: Tensor) -> Tensor:
    """(..., K), (..., K, N) -> (..., N)"""
    return (weights.unsqueeze(-2) @ points).squeeze(-2)


def _angle_over_sine(cosine: Tensor) -> Tensor:
    """angle / sin(angle), which turns a point's part across the base into its log."""
    gap = 1 - cosine
    near = gap < SERIES
    angle = torch.where(near, 0, cosine).clamp_min(MIN_COSINE).acos()
    return torch.where(near, 1 + gap * (1 / 3 + gap * (2 / 15 + gap * 2 / 35)), angle / angle.sin())


class _Mean(torch.autograd.Function):
    """Logs sum to zero at the mean m, so m is the fixed point of m <- normalised sum of stretch(<x, m>) x.

    The gradient is that of the fixed point, so the steps keep nothing and the points get one gradient, not one a step.
    """

    @staticmethod
    def forward(ctx: Any, points: Tensor) -> Tensor:
        ctx.steps = MEAN_STEPS[points.dtype]
        mean = normalize(points.sum(-2), dim=-1)
        for _ in range(ctx.steps):
            cosines = _cosines(points, mean)
            total = _mix(_angle_over_sine(cosines), points)
            mean = normalize(total, dim=-1)
        ctx.save_for_backward(points, mean, cosines, total.norm(dim=-1, keepdim=True))
        return mean

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        points, mean, cosines, length = ctx.saved_tensors
        with torch.enable_grad():
            cosines = cosines.detach().requires_grad_()
            stretch = _angle_over_sine(cosines)
            (slope,) = torch.autograd.grad(stretch.sum(), cosines)
        pull = gradient
        for step in range(ctx.steps):
            across = (pull - _dot(pull, mean) * mean) / length
            through_cosines = slope * _cosines(points, across)
            if step + 1 < ctx.steps:
                pull = gradient + _mix(through_cosines, points)
        return torch.stack([stretch.detach(), through_cosines], -1) @ torch.stack([across, mean], -2)


class Sphere(Manifold):
    """Unit vectors (..., N). Exp_p(v) = cos|v| p + sin|v| v / |v|, and the distance is the angle in radians."""

    ndim = 1

    def exp(self, base: Tensor, tangent: Tensor) -> Tensor:
        squared = _dot(tangent, tangent)
        near = squared < SERIES
        angle = torch.where(near, 1, squared).sqrt()
        cosine = torch.where(near, 1 - squared / 2 * (1 - squared / 12 * (1 - squared / 30)), angle.cos())
        sinc = torch.where(near, 1 - squared / 6 * (1 - squared / 20 * (1 - squared / 42)), angle.sin() / angle)
        return torch.addcmul(sinc * tangent, cosine, base)

    def log(self, base: Tensor, point: Tensor) -> Tensor:
        cosine = _dot(base, point)
        return _angle_over_sine(cosine) * (point - cosine * base)

    def dist(self, first: Tensor, second: Tensor) -> Tensor:
        return 2 * torch.atan2((first - second).norm(dim=-1), (first + second).norm(dim=-1))

    def project(self, base: Tensor, vector: Tensor) -> Tensor:
        return torch.addcmul(vector, -_dot(base, vector), base)

    def mean(self, points: Tensor) -> Tensor:
        return _Mean.apply(points)

    def weighted_logs(self, base: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        # sum w Log x = sum (w a) x - (sum w a c) m, for cosines c and stretches a: no log is ever formed.
        cosines = _cosines(points, base).unsqueeze(-2)
        stretched = weights * _angle_over_sine(cosines)
        return torch.addcmul(stretched @ points, -_dot(stretched, cosines), base.unsqueeze(-2))
