"""Chebyshev polynomials of a graph's Laplacian, applied to signals (channel, point, voxel).

A GPU multiplies by the dense polynomials. A CPU runs their recurrence on the sparse Laplacian, which for 384 points
with 20 neighbours each is an eighteenth of the work.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kqfold.layers.products import kernel
from kqfold.manifolds.compiled import in_threads, is_compiled

GROUP = 4  # neighbours added in one pass over a row


@kernel
def _add_product(out: np.ndarray, factor: int, laplacian: tuple, signal: np.ndarray) -> None:
    """out (P, V) += factor L signal"""
    neighbours, weights = laplacian
    scale = out.dtype.type(factor)
    for point in range(len(out)):  # iterating over an array would lose numba the knowledge that its rows are dense
        row = out[point]
        for group, near in enumerate(neighbours[point]):
            weight = weights[point, group]
            if weight[0] != 0:
                a, b, c, d = signal[near[0]], signal[near[1]], signal[near[2]], signal[near[3]]
                p, q, r, s = scale * weight[0], scale * weight[1], scale * weight[2], scale * weight[3]
                for n in range(len(row)):
                    row[n] += p * a[n] + q * b[n] + r * c[n] + s * d[n]


@kernel
def _copy(out: np.ndarray, factor: int, plane: np.ndarray) -> None:
    scale = out.dtype.type(factor)
    for point in range(len(out)):
        for n in range(out.shape[1]):
            out[point, n] = scale * plane[point, n]


@kernel
def _expand(laplacian: tuple, signal: np.ndarray, out: np.ndarray) -> None:
    for channel in range(len(out)):
        terms = out[channel]
        _copy(terms[0], 1, signal[channel])
        for t in range(1, len(terms)):
            _copy(terms[t], -1 if t > 1 else 0, terms[max(t - 2, 0)])
            _add_product(terms[t], 2 if t > 1 else 1, laplacian, terms[t - 1])


@kernel
def _contract(laplacian: tuple, signals: np.ndarray, out: np.ndarray, spare: np.ndarray) -> None:
    """Clenshaw's recurrence: b_t = x_t + 2 L b_(t+1) - b_(t+2), with L in place of 2 L at the last step."""
    count = signals.shape[1]
    for channel in range(len(out)):
        terms = signals[channel]
        nearer = farther = terms[count - 1]
        for t in range(count - 2, -1, -1):
            total, kept = spare[t] if t else out[channel], out.dtype.type(t < count - 2)
            for point in range(len(total)):
                for n in range(total.shape[1]):
                    total[point, n] = terms[t, point, n] - kept * farther[point, n]
            _add_product(total, 2 if t else 1, laplacian, nearer)
            nearer, farther = total, nearer


class _Recurrence(torch.autograd.Function):
    """The Laplacian is symmetric, so expanding and contracting are each other's gradient."""

    @staticmethod
    def forward(ctx: Any, signal: Tensor, laplacian: tuple, terms: int) -> Tensor:
        ctx.laplacian, ctx.terms = laplacian, terms
        given, plane = signal.detach().contiguous().numpy(), signal.shape[-2:]
        if signal.ndim == 3:
            out = signal.new_empty(len(signal), terms, *plane)
            in_threads(len(out), lambda at: _expand(laplacian, given[at], out[at].numpy()))
        else:
            out = signal.new_empty(len(signal), *plane)
            in_threads(len(out), lambda at: _contract(laplacian, given[at], out[at].numpy(), np.empty_like(given[0])))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Recurrence.apply(gradient, ctx.laplacian, ctx.terms), None, None


class Chebyshev(nn.Module):
    """`forward` takes (C, P, V) to each T_t(L) of it, (C, terms, P, V); and such a stack to the sum of T_t(L) x_t."""

    polynomials: Tensor  # (terms x P, P)

    def __init__(self, laplacian: np.ndarray, terms: int) -> None:
        super().__init__()
        self.terms, points = terms, len(laplacian)
        polynomials = [np.eye(points), laplacian]
        while len(polynomials) < terms:
            polynomials.append(2 * laplacian @ polynomials[-1] - polynomials[-2])
        self.register_buffer("polynomials", torch.tensor(np.concatenate(polynomials)).float(), persistent=False)
        # Each point's neighbours, in whole groups that end on weights of zero.
        most = np.count_nonzero(laplacian, axis=1).max()
        padded = np.pad(laplacian, ((0, 0), (0, GROUP)))
        near = np.argsort(padded == 0, axis=1, kind="stable")[:, : most + -most % GROUP]
        weights = np.take_along_axis(padded, near, 1)
        near = np.where(weights != 0, near, near[:, :1]).astype(np.uint64)  # unsigned, or numba tests for wrapping
        self.sparse = near.reshape(points, -1, GROUP), weights.astype(np.float32).reshape(points, -1, GROUP)

    def forward(self, signal: Tensor) -> Tensor:
        if signal.shape[-2] != self.polynomials.shape[1] or signal.shape[1:-2] not in ((), (self.terms,)):
            raise ValueError(f"A graph of {self.polynomials.shape[1]} points can't take {tuple(signal.shape)}")
        if is_compiled(signal):
            return _Recurrence.apply(signal.to(self.polynomials.dtype), self.sparse, self.terms)
        # With `@`, torch would copy the signal into another order.
        if signal.ndim == 3:
            return self.polynomials.expand(len(signal), -1, -1).bmm(signal).unflatten(1, (self.terms, -1))
        return self.polynomials.T.expand(len(signal), -1, -1).bmm(signal.flatten(1, 2))
