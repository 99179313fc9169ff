"""A convolution of three taps along each axis in turn, with weights of its own for every image."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kqfold.layers.products import kernel
from kqfold.manifolds.compiled import in_threads, is_compiled

Array = np.ndarray


# Images are flat, so a neighbour is `stride` voxels away, and `edges` (2, N) are 1 on the axis's first and last planes.
# An image's five weights are of the voxel before, itself and the one after, and what is added to its own on each edge.
# An image goes through all the axes while it is in the cache, in rows of `stages` that have zeros on either side.
@kernel
def _neighbours(row: Array, edges: Array, stride: int) -> tuple[Array, Array, Array]:
    margin = (len(row) - edges.shape[1]) // 2
    return row[margin - stride :], row[margin:], row[margin + stride :]


@kernel
def _convolve(row: Array, weights: Array, edges: Array, stride: int, made: Array, backwards: int) -> None:
    (earlier, image, later), first, last = _neighbours(row, edges, stride), edges[0], edges[1]
    before, own, after = weights[2 * backwards], weights[1], weights[2 - 2 * backwards]
    on_first, on_last = weights[3], weights[4]
    for n in range(len(first)):
        beside = (before - before * first[n]) * earlier[n] + (after - after * last[n]) * later[n]
        made[n] = (own + on_first * first[n] + on_last * last[n]) * image[n] + beside


@kernel
def _correlate(row: Array, gradient: Array, edges: Array, stride: int, out: Array) -> None:
    """The gradient of the weights."""
    (earlier, image, later), first, last = _neighbours(row, edges, stride), edges[0], edges[1]
    before = own = after = on_first = on_last = out.dtype.type(0)
    for n in range(len(first)):
        product = image[n] * gradient[n]
        own, on_first, on_last = own + product, on_first + first[n] * product, on_last + last[n] * product
        before += (gradient[n] - first[n] * gradient[n]) * earlier[n]
        after += (gradient[n] - last[n] * gradient[n]) * later[n]
    out[0], out[1], out[2], out[3], out[4] = before, own, after, on_first, on_last


@kernel
def _copy(out: Array, source: Array) -> None:
    for n in range(min(len(out), len(source))):
        out[n] = source[n]


@kernel
def _fill_stages(image: Array, weights: Array, edges: Array, strides: Array, stages: Array) -> None:
    """With the image as each axis gets it."""
    _copy(stages[0, strides[0] :], image)
    for axis in range(len(strides) - 1):
        _convolve(stages[axis], weights[axis], edges[axis], strides[axis], stages[axis + 1, strides[0] :], 0)


@kernel
def _forward(images: Array, weights: Array, out: Array, edges: Array, strides: Array, stages: Array) -> None:
    for index in range(len(images)):
        _fill_stages(images[index], weights[index], edges, strides, stages)
        _convolve(stages[len(strides) - 1], weights[index, -1], edges[-1], strides[-1], out[index], 0)


@kernel
def _backward(
    images: Array,
    weights: Array,
    d_out: Array,
    d_images: Array,
    d_weights: Array,
    edges: Array,
    strides: Array,
    stages: Array,
) -> None:
    """Each stage is made again, and then gives way to its gradient."""
    for index in range(len(images)):
        _fill_stages(images[index], weights[index], edges, strides, stages)
        _copy(stages[-1, strides[0] :], d_out[index])
        for axis in range(len(strides) - 1, -1, -1):
            gradient, made = stages[axis + 1], stages[axis, strides[0] :] if axis else d_images[index]
            _correlate(stages[axis], gradient[strides[0] :], edges[axis], strides[axis], d_weights[index, axis])
            _convolve(gradient, weights[index, axis], edges[axis], strides[axis], made, 1)


def _run(work: Any, space: tuple[int, ...], *tensors: Tensor) -> None:
    """Share the images among the threads."""
    arrays = [each.detach().contiguous().numpy() for each in tensors]
    voxels, dtype = math.prod(space), arrays[0].dtype
    strides = np.array([math.prod(space[axis + 1 :]) for axis in range(len(space))])
    places = np.indices(space).reshape(len(space), voxels)
    edges = np.stack([places == 0, places == np.array(space)[:, None] - 1], 1).astype(dtype)
    stages = len(space) + 1, voxels + 2 * strides[0]
    in_threads(len(tensors[0]), lambda run: work(*(a[run] for a in arrays), edges, strides, np.zeros(stages, dtype)))


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weights: Tensor, space: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(images, weights)
        ctx.space, out = space, images.new_empty(images.shape)
        _run(_forward, space, images, weights, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, None]:
        d_images, d_weights = (each.new_empty(each.shape) for each in ctx.saved_tensors)
        _run(_backward, ctx.space, *ctx.saved_tensors, d_out, d_images, d_weights)
        return d_images, d_weights, None


def _shifts(length: int, like: Tensor, replicate: bool) -> Tensor:
    """(tap, from, to): 1 where the tap of voxel `to` reads voxel `from`."""
    voxels = torch.arange(length, device=like.device)
    read = voxels + torch.arange(-1, 2, device=like.device)[:, None]
    if replicate:
        read = read.clamp(0, length - 1)
    return (voxels[:, None] == read[:, None, :]).to(like.dtype)


def along_axes(images: Tensor, taps: Tensor, replicate: bool) -> Tensor:
    """Images (image, *space) and taps (axis, image, 3). Beyond the border is zero, or with `replicate` the border."""
    shape, voxels = images.shape, math.prod(images.shape[1:])
    if is_compiled(images) and images.dtype == taps.dtype != torch.bfloat16:
        if taps.shape != (len(shape) - 1, len(images), 3):  # the kernels check no bounds
            raise ValueError(f"Taps of shape {tuple(taps.shape)} do not fit images of shape {tuple(shape)}")
        weights = torch.cat([taps, replicate * taps[..., ::2]], 2).transpose(0, 1)
        return _Passes.apply(images.reshape(-1, voxels), weights, tuple(shape[1:])).view(shape)
    for weights, length in zip(taps, shape[1:], strict=True):
        # A product with a tridiagonal matrix. It also moves its axis to the end, so all of them restore the order.
        band = (weights @ _shifts(length, images, replicate).flatten(1)).view(-1, length, length)
        images = images.reshape(len(band), length, voxels // length).mT @ band
    return images.view(shape)
