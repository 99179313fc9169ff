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
@kernel
def _convolve(images: Array, weights: Array, edges: Array, stride: int, out: Array) -> None:
    one, first, last = out.dtype.type(1), edges[0], edges[1]
    for index in range(len(images)):
        image, made = images[index], out[index]
        before, own, after, on_first, on_last = weights[index]
        for n in range(len(image)):
            made[n] = (own + on_first * first[n] + on_last * last[n]) * image[n]
        later, made_later = image[stride:], made[stride:]
        for n in range(len(later)):
            made[n] += after * (one - last[n]) * later[n]
        for n in range(len(later)):
            made_later[n] += before * (one - last[n]) * image[n]


@kernel
def _correlate(images: Array, gradients: Array, edges: Array, stride: int, out: Array) -> None:
    """The gradient of the weights."""
    one, first, last = out.dtype.type(1), edges[0], edges[1]
    for index in range(len(images)):
        image, gradient = images[index], gradients[index]
        before = own = after = on_first = on_last = out.dtype.type(0)
        for n in range(len(image)):
            product = image[n] * gradient[n]
            own, on_first, on_last = own + product, on_first + first[n] * product, on_last + last[n] * product
        later, gradient_later = image[stride:], gradient[stride:]
        for n in range(len(later)):
            before += (one - last[n]) * image[n] * gradient_later[n]
            after += (one - last[n]) * later[n] * gradient[n]
        for place, total in enumerate((before, own, after, on_first, on_last)):
            out[index, place] = total


def _run(work: Any, images: Tensor, other: Tensor, edges: Array, stride: int, like: Tensor) -> Tensor:
    out = like.new_empty(like.shape)
    first, second, made = (each.detach().contiguous().numpy() for each in (images, other, out))
    in_threads(len(out), lambda run: work(first[run], second[run], edges, stride, made[run]))
    return out


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weights: Tensor, edges: Array, stride: int) -> Tensor:
        ctx.save_for_backward(images, weights)
        ctx.axis = edges, stride
        return _run(_convolve, images, weights, edges, stride, like=images)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (images, weights), (edges, stride) = ctx.saved_tensors, ctx.axis
        for_images = _run(_convolve, gradient, weights[:, [2, 1, 0, 3, 4]], edges, stride, like=images)
        return for_images, _run(_correlate, images, gradient, edges, stride, like=weights), None, None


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
    compiled = is_compiled(images) and images.dtype == taps.dtype != torch.bfloat16
    for axis, (weights, length) in enumerate(zip(taps, shape[1:], strict=True), 1):
        if compiled:
            stride = math.prod(shape[axis + 1 :])
            edges = images.new_tensor(np.arange(voxels) // stride % length == [[0], [length - 1]]).numpy()
            weights = torch.cat([weights, replicate * weights[:, ::2]], 1)
            images = _Pass.apply(images.reshape(-1, voxels), weights, edges, stride)
        else:
            # A product with a tridiagonal matrix. It also moves its axis to the end, so all of them restore the order.
            band = (weights @ _shifts(length, images, replicate).flatten(1)).view(-1, length, length)
            images = images.reshape(len(band), length, voxels // length).mT @ band
    return images.view(shape)
