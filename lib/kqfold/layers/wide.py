"""Batched products of small matrices with very wide ones, as in mixing the channels of many voxels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kqfold.layers.products import ROW_MULTIPLE, WIDE, kernel, multiply
from kqfold.manifolds.compiled import in_threads, is_compiled

PANEL = 2 * ROW_MULTIPLE  # columns at a time, copied out so that they lie together in the cache
MIN_ENTRIES = 256  # entries of a small matrix, below which the copies cost more than the product gains


@kernel
def _copy(out: np.ndarray, out_start: int, matrix: np.ndarray, start: int, width: int) -> None:
    for row in range(len(out)):
        target, source = out[row, out_start:], matrix[row, start:]
        for n in range(width):
            target[n] = source[n]


@kernel
def _panels(left: np.ndarray, right: np.ndarray, out: np.ndarray, first: int, last: int, scratch: tuple) -> None:
    given, made = scratch
    columns = right.shape[2]
    for panel in range(first, last):
        item, number = divmod(panel, -(-columns // PANEL))
        start = number * PANEL
        width = min(PANEL, columns - start)
        _copy(given, 0, right[item], start, width)
        multiply(left[item], given, made)
        _copy(out[item], start, made, 0, width)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        (items, rows, inner), columns = left.shape, right.shape[2]
        out = right.new_empty(items, rows, columns)
        arrays = [each.detach().contiguous().numpy() for each in (left, right, out)]

        def work(run: slice) -> None:
            _panels(*arrays, run.start, run.stop, tuple(out.new_zeros(size, PANEL).numpy() for size in (inner, rows)))

        in_threads(items * -(-columns // PANEL), work)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return gradient @ right.mT if wanted[0] else None, wide_product(left.mT, gradient) if wanted[1] else None


def wide_product(left: Tensor, right: Tensor) -> Tensor:
    """`torch.bmm` of (B, J, K) and (B, K, N), for N in the hundreds or more."""
    plain = left.dtype == right.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    fits = left.shape[::2] == right.shape[:2] and left.shape[1] * left.shape[2] >= MIN_ENTRIES  # no bounds are checked
    return _Product.apply(left, right) if WIDE and is_compiled(right) and plain and fits else left.bmm(right)
