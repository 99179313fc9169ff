"""Between matrices (..., N, 3, 3) and the planes (N, 6, G) that the formulas read.

Each is the other's gradient, but for a factor on the off-diagonal. On a CPU, torch's own transposes of such small
matrices would take longer than the mathematics, so those are compiled too.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kqfold.jit import njit
from kqfold.manifolds.compiled import is_compiled
from kqfold.manifolds.spd_algebra import ENTRIES, PAIRS

TILE = 16  # groups moved together: one cache line of each plane


@njit(cache=True, nogil=True)
def _pack(entries: np.ndarray, factor: Any) -> np.ndarray:
    groups, members, _ = entries.shape
    planes = np.empty((members, 6, groups), entries.dtype)
    for start in range(0, groups, TILE):
        for n in range(members):
            for g in range(np.uint64(start), np.uint64(min(start + TILE, groups))):
                planes[n, 0, g], planes[n, 1, g], planes[n, 2, g] = entries[g, n, 0], entries[g, n, 4], entries[g, n, 8]
                planes[n, 3, g] = factor * (entries[g, n, 1] + entries[g, n, 3])
                planes[n, 4, g] = factor * (entries[g, n, 2] + entries[g, n, 6])
                planes[n, 5, g] = factor * (entries[g, n, 5] + entries[g, n, 7])
    return planes


@njit(cache=True, nogil=True)
def _unpack(planes: np.ndarray, factor: Any) -> np.ndarray:
    members, _, groups = planes.shape
    entries = np.empty((groups, members, 9), planes.dtype)
    for start in range(0, groups, TILE):
        for n in range(members):
            for g in range(np.uint64(start), np.uint64(min(start + TILE, groups))):
                entries[g, n, 0], entries[g, n, 4], entries[g, n, 8] = planes[n, 0, g], planes[n, 1, g], planes[n, 2, g]
                entries[g, n, 1] = entries[g, n, 3] = factor * planes[n, 3, g]
                entries[g, n, 2] = entries[g, n, 6] = factor * planes[n, 4, g]
                entries[g, n, 5] = entries[g, n, 7] = factor * planes[n, 5, g]
    return entries


def _run(kernel: Any, tensor: Tensor, factor: float) -> Tensor:
    array = tensor.detach().contiguous().numpy()
    return torch.from_numpy(kernel(array, array.dtype.type(factor)))


def _to_planes(matrices: Tensor, factor: float) -> Tensor:
    """Each off-diagonal plane is `factor` times the sum of its two entries."""
    if is_compiled(matrices):
        return _run(_pack, matrices.reshape(-1, matrices.shape[-3], 9), factor)
    # Indexing with a list would copy it from the host, which waits for the device.
    entries = matrices.reshape(-1, matrices.shape[-3], 3, 3).permute(2, 3, 1, 0)
    return torch.stack([entries[i, j] if i == j else factor * (entries[i, j] + entries[j, i]) for i, j in PAIRS], 1)


def _to_matrices(planes: Tensor, shape: tuple[int, ...], factor: float) -> Tensor:
    if is_compiled(planes):
        return _run(_unpack, planes, factor).view(*shape, 3, 3)
    entries = torch.cat([planes[:, :3], factor * planes[:, 3:]], 1).permute(1, 2, 0).unbind()
    return torch.stack([entries[entry] for row in ENTRIES for entry in row], -1).view(*shape, 3, 3)


class _Planes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        ctx.shape = matrices.shape[:-2]
        return _to_planes(matrices, 0.5)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _to_matrices(gradient, ctx.shape, 0.5)


class _Matrices(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, planes: Tensor, shape: tuple[int, ...]) -> Tensor:
        ctx.members = len(planes)
        return _to_matrices(planes, shape, 1.0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _to_planes(gradient.reshape(-1, ctx.members, 3, 3), 1.0), None


def planes_of(matrices: Tensor) -> Tensor:
    """(..., N, 3, 3) -> (N, 6, G), of the symmetric part."""
    if matrices.dtype not in (torch.float32, torch.float64) or matrices.shape[-2:] != (3, 3):
        raise TypeError(f"SPD takes (..., 3, 3) in float32 or float64, not {tuple(matrices.shape)} in {matrices.dtype}")
    return _Planes.apply(matrices)


def matrices_of(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(N, 6, G) -> (*shape, 3, 3)"""
    return _Matrices.apply(planes, shape)
