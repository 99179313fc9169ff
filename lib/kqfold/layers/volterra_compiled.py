"""The compiled layer on the sphere as a differentiable function of tensors, on torch's number of threads."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kqfold.layers import volterra_kernels
from kqfold.layers.products import ROW_MULTIPLE, inner_shape
from kqfold.layers.volterra_kernels import Layer
from kqfold.manifolds.compiled import in_threads


def _scratch(field: Tensor, members: int) -> tuple[np.ndarray, ...]:
    # torch, unlike numpy, starts an array on a cache line.
    points = field.shape[1]
    return field.new_empty(members, points).numpy(), np.empty((members, 3)), field.new_zeros(4, points).numpy()


class _Volterra(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, field: Tensor, weights: Tensor, members: np.ndarray, layer: Layer, keep: bool) -> Tensor:
        windows, points = len(members), field.shape[1]
        out, anchors = field.new_empty(windows, layer.outputs, points), field.new_empty(windows, points)
        sums = field.new_empty(windows if keep else 0, len(weights), points)

        def work(run: slice) -> None:
            kept = sums[run] if keep else field.new_empty(1, len(weights), points)
            rows, *rest = (each.detach().numpy() for each in (field, weights, out[run], anchors[run], kept))
            volterra_kernels.forward(layer, rows, members[run], *rest, _scratch(field, members.shape[1]))

        in_threads(windows, work)
        ctx.save_for_backward(field, weights, anchors, sums)
        ctx.members, ctx.layer = members, layer
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        field, weights, anchors, sums = ctx.saved_tensors
        members, wanted = ctx.members, ctx.needs_input_grad[0]
        transposed, d_out = weights.T.contiguous(), d_out.contiguous()

        def work(run: slice) -> tuple[slice, Tensor, Tensor]:
            # Neighbouring runs share rows of the field, so each adds into a copy of its own.
            span = slice(members[run].min(), members[run].max() + 1)
            d_field = torch.zeros_like(field[span if wanted else slice(0)])
            d_weights, d_sums = field.new_zeros(inner_shape(*transposed.shape)), torch.empty_like(sums[0])
            tensors = field[span], transposed, d_out[run], anchors[run], sums[run], d_field, d_weights, d_sums
            rows, *rest = (each.detach().numpy() for each in tensors)
            scratch = _scratch(field, members.shape[1])
            volterra_kernels.backward(ctx.layer, rows, members[run] - span.start, *rest, scratch)
            return span, d_field, d_weights[: len(transposed), : len(weights)].T

        spans, parts, d_weights = zip(*in_threads(len(members), work), strict=True)
        d_field = parts[0] if wanted else None
        if wanted and (len(parts) > 1 or len(parts[0]) < len(field)):
            d_field = torch.zeros_like(field)
            for span, part in zip(spans, parts, strict=True):
                d_field[span] += part
        return d_field, sum(d_weights[1:], d_weights[0]), None, None, None


def volterra(field: Tensor, voxels: Tensor, weights: Tensor, layer: Layer) -> Tensor:
    """Field (voxel, channel, N), each window's voxels (windows, taps) and weights (J, K) -> (windows, outputs, N)."""
    _, channels, points = field.shape
    # The kernels check no bounds.
    if weights.shape[1] != voxels.shape[1] * channels:
        raise ValueError(f"The layer takes {weights.shape[1] // voxels.shape[1]} channels, not {channels}")
    if field.dtype not in (torch.float32, torch.float64) or weights.dtype != field.dtype:
        raise TypeError(f"The field is {field.dtype} and the weights {weights.dtype}: both must be float32 or float64")
    members = (voxels.numpy()[:, :, None] * channels + np.arange(channels)).reshape(len(voxels), weights.shape[1])
    keep = torch.is_grad_enabled() and (field.requires_grad or weights.requires_grad)
    # Coordinates that are zero in every input stay so.
    spare = -points % ROW_MULTIPLE
    rows = (torch.nn.functional.pad(field, (0, spare)) if spare else field).flatten(0, 1).contiguous()
    out = _Volterra.apply(rows, weights.contiguous(), members, layer, keep)
    return out[..., :points] if spare else out
