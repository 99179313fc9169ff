"""3 x 3 symmetric positive-definite matrices with the affine-invariant metric, where diffusion tensors live."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kqfold.manifolds import lanes, spd_formulas
from kqfold.manifolds.base import Manifold
from kqfold.manifolds.compiled import is_compiled
from kqfold.manifolds.lanes import Formula
from kqfold.manifolds.spd_planes import matrices_of, planes_of

# The mean's Newton iteration ends on a step shorter than this. In float32 it is then good to about 1e-5.
LAST_STEP = {torch.float32: 0.03, torch.float64: 1e-7}
# Off the CPU, looking at a step's length would stall the device, so their number is fixed.
FIXED_STEPS = {torch.float32: 4, torch.float64: 7}


def _evaluate(formula: Formula, *arrays: Tensor) -> tuple[Tensor, Tensor]:
    """`lanes.evaluate` for tensors. Off the CPU the formula runs as it is written, as elementwise operations."""
    if is_compiled(arrays[0]):
        kept, summed = lanes.evaluate(formula, *(array.detach().numpy() for array in arrays))
        return torch.from_numpy(kept), torch.from_numpy(summed)
    results = formula.function([plane for array in arrays for plane in array.unbind(1)])
    stacked = torch.stack(torch.broadcast_tensors(*results), 1)
    return stacked[:, : formula.kept], stacked[:, formula.kept :].sum(0, keepdim=True)


class _Map(torch.autograd.Function):
    """A formula of anchors (1, 6, G) and matrices (N, 6, G), with the formula of its gradient."""

    @staticmethod
    def forward(ctx: Any, formula: Formula, derivative: Formula, anchors: Tensor, matrices: Tensor) -> Tensor:
        ctx.derivative = derivative
        ctx.save_for_backward(anchors, matrices)
        return _evaluate(formula, anchors, matrices)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor, Tensor]:
        for_matrices, for_anchors = _evaluate(ctx.derivative, *ctx.saved_tensors, gradient)
        return None, None, for_anchors, for_matrices


class _Mean(torch.autograd.Function):
    """The gradient is that of the equation `sum of Logs = 0`, not of the steps that solved it."""

    @staticmethod
    def forward(ctx: Any, points: Tensor) -> Tensor:
        weights = points.new_full((len(points), 1, points.shape[2]), 1 / len(points))
        steps = None if is_compiled(points) else FIXED_STEPS[points.dtype]
        mean, hessian = spd_formulas.newton_mean(points, weights, LAST_STEP[points.dtype], _evaluate, steps)
        ctx.save_for_backward(points, mean, hessian)
        return mean

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        points, mean, hessian = ctx.saved_tensors
        pull = _evaluate(spd_formulas.MEAN_ADJOINT, mean, gradient, hessian)[0]
        return _evaluate(spd_formulas.LOG[1], mean, points, pull / len(points))[0]


def _paired(base: Tensor, other: Tensor) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """The planes of two arrays of matrices, and the shape that they broadcast to."""
    other = torch.broadcast_tensors(base, other)[1]
    shape = other.shape[:-2]
    if base.ndim > 2 and base.shape[-3] == 1:  # a base shared along the last axis need not be copied
        base = base.expand(*shape[:-1], 1, 3, 3)
    else:
        base, other = base.expand_as(other).unsqueeze(-3), other.unsqueeze(-3)
    return planes_of(base), planes_of(other), shape


class SPD(Manifold):
    """Points are (..., 3, 3). Tangent vectors are symmetric matrices in the same axes and units.

    With `longest_step`, Exp shortens long vectors smoothly to that length, and leaves short ones all but unchanged.
    A stack of layers needs this: each exponentiates the one before, and MVVS squares it first, until float32 overflows.
    """

    ndim = 2

    def __init__(self, longest_step: float | None = None) -> None:
        self.longest_step = longest_step

    def exp(self, base: Tensor, tangent: Tensor) -> Tensor:
        anchors, vectors, shape = _paired(base, tangent)
        if self.longest_step:
            squared = _Map.apply(*spd_formulas.SQUARED_LENGTH, anchors, vectors)
            vectors = vectors * (1 + (squared / self.longest_step**2).square()).sqrt().rsqrt()
        return matrices_of(_Map.apply(*spd_formulas.EXP, anchors, vectors), shape)

    def log(self, base: Tensor, point: Tensor) -> Tensor:
        anchors, points, shape = _paired(base, point)
        return matrices_of(_Map.apply(*spd_formulas.LOG, anchors, points), shape)

    def dist(self, first: Tensor, second: Tensor) -> Tensor:
        anchors, points, shape = _paired(first, second)
        squared = _Map.apply(*spd_formulas.SQUARED_DISTANCE, anchors, points)[:, 0].T.reshape(shape)
        return squared.clamp_min(torch.finfo(squared.dtype).eps ** 2).sqrt()

    def project(self, base: Tensor, vector: Tensor) -> Tensor:
        return matrices_of(planes_of(vector.unsqueeze(-3)), vector.shape[:-2])

    def mean(self, points: Tensor) -> Tensor:
        return matrices_of(_Mean.apply(planes_of(points)), points.shape[:-3])

    def weighted_logs(self, base: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        anchors, members, shape = _paired(base.unsqueeze(-3), points)
        sums = weights @ _Map.apply(*spd_formulas.LOG, anchors, members).flatten(1)
        return matrices_of(sums.unflatten(1, (6, -1)), (*shape[:-1], len(weights)))
