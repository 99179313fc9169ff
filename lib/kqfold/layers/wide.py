"""Batched products of small matrices with very wide ones, as in mixing the channels of many voxels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kqfold.layers.products import ROW_MULTIPLE, kernel, multiply
from kqfold.manifolds.compiled import in_threads, is_compiled
from kqfold.processor import WIDE

Array = np.ndarray
PANEL = 2 * ROW_MULTIPLE  # columns at a time, copied out so that they lie together in the cache
MIN_ENTRIES = 256  # entries of a small matrix, below which the copies cost more than the product gains


@kernel
def _panels(left: Array, right: Array, bias: Array, out: Array, first: int, last: int, scratch: tuple) -> None:
    given, made = scratch
    columns = right.shape[2]
    for panel in range(first, last):
        item, number = divmod(panel, -(-columns // PANEL))
        start = number * PANEL
        width = min(PANEL, columns - start)
        for row in range(len(given)):
            target, source = given[row], right[item, row, start:]
            for n in range(width):
                target[n] = source[n]
        multiply(left[item], given, made)
        for row in range(len(made)):
            target, source, offset = out[item, row, start:], made[row], bias[row]
            for n in range(width):
                target[n] = source[n] + offset


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        (items, rows, inner), columns = left.shape, right.shape[2]
        out = right.new_empty(items, rows, columns)
        arrays = [each.detach().contiguous().numpy() for each in (left, right, bias, out)]

        def work(run: slice) -> None:
            _panels(*arrays, run.start, run.stop, tuple(out.new_zeros(size, PANEL).numpy() for size in (inner, rows)))

        in_threads(items * -(-columns // PANEL), work)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            gradient @ right.mT if wanted[0] else None,
            wide_product(left.mT, gradient) if wanted[1] else None,
            gradient.sum((0, 2)) if wanted[2] else None,
        )


def wide_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.bmm` of (B, J, K) and (B, K, N), for N in the hundreds or more, plus any bias (J,) of its rows."""
    plain = left.dtype == right.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    fits = left.shape[::2] == right.shape[:2] and left.shape[1] * left.shape[2] >= MIN_ENTRIES  # no bounds are checked
    if WIDE and is_compiled(right) and plain and fits:
        return _Product.apply(left, right, left.new_zeros(left.shape[1]) if bias is None else bias.view(left.shape[1]))
    return left.bmm(right) if bias is None else left.bmm(right).add_(bias[:, None])
