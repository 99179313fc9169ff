"""Sparse products and Cholesky solves on lanes, four rows at a time to keep the multipliers busy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kqfold.jit import njit
from kqfold.physics.solver.lanes import load, maximum, spread, sqrt, store

Array = NDArray[np.float64]
BLOCK = 4
# The kernels allocate nothing, so they run without numba's reference counting.
kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)


class Sparse(NamedTuple):
    """A matrix as groups of BLOCK rows, each with the columns in which any of its rows is not zero."""

    rows: NDArray[np.uint32]  # (groups, BLOCK)
    starts: NDArray[np.uint32]  # (groups + 1,) each group's span of the next two
    columns: NDArray[np.uint32]  # (entries,)
    values: Array  # (entries, BLOCK)


def pack(matrix: Array) -> Sparse:
    """Pack a dense matrix, leaving out most of its zeros."""
    order = np.lexsort(np.packbits(matrix != 0, axis=1).T)  # rows of one pattern share a group
    groups = np.pad(order, (0, -len(order) % BLOCK), mode="edge").reshape(-1, BLOCK)
    blocks = matrix[groups]  # (groups, BLOCK, columns)
    group, column = np.nonzero(blocks.any(axis=1))
    starts = np.searchsorted(group, np.arange(len(groups) + 1))
    indices = (np.ascontiguousarray(x, np.uint32) for x in (groups, starts, column))
    return Sparse._make((*indices, np.ascontiguousarray(blocks[group, :, column])))


@kernel
def multiply(matrix: Sparse, x: Array, out: Array) -> None:
    """out = matrix @ x."""
    rows, starts, columns, values = matrix
    for group in range(len(rows)):
        a = b = c = d = spread(0.0)
        for k in range(starts[group], starts[group + 1]):
            term = load(x, columns[k])
            a += values[k, 0] * term
            b += values[k, 1] * term
            c += values[k, 2] * term
            d += values[k, 3] * term
        store(out, rows[group, 0], a)
        store(out, rows[group, 1], b)
        store(out, rows[group, 2], c)
        store(out, rows[group, 3], d)


@kernel
def at(i: int, j: int) -> int:
    """Where entry (i, j) of a lower triangle is held."""
    return (i * (i + 1) >> 1) + j


@kernel
def factorise(lower: Array, size: int, floor: float) -> None:
    """Cholesky factor of a lower triangle, in place, with reciprocals on the diagonal.

    `lower` has room for BLOCK rows past `size`, and `floor` is the least that a pivot can be.
    """
    for j in range(size):
        pivot_row = at(j, 0)
        scale = spread(0.0)
        for i in range(j, size, BLOCK):
            p, q, r, s = at(i, 0), at(i + 1, 0), at(i + 2, 0), at(i + 3, 0)
            a, b = load(lower, p + j), load(lower, q + j)
            c, d = load(lower, r + j), load(lower, s + j)
            for k in range(j):
                term = load(lower, pivot_row + k)
                a -= load(lower, p + k) * term
                b -= load(lower, q + k) * term
                c -= load(lower, r + k) * term
                d -= load(lower, s + k) * term
            if i == j:
                scale = 1.0 / sqrt(maximum(a, floor))
            store(lower, p + j, scale if i == j else a * scale)
            store(lower, q + j, b * scale)
            store(lower, r + j, c * scale)
            store(lower, s + j, d * scale)


@kernel
def substitute(lower: Array, size: int, x: Array) -> None:
    """Solve L L' x = b for a factor from `factorise`; `x` holds b on entry."""
    for i in range(size):
        row, rest = at(i, 0), load(x, i)
        for k in range(i):
            rest -= load(lower, row + k) * load(x, k)
        store(x, i, rest * load(lower, row + i))
    for i in range(size - 1, -1, -1):
        row = at(i, 0)
        value = load(x, i) * load(lower, row + i)
        store(x, i, value)
        for k in range(i):
            store(x, k, load(x, k) - load(lower, row + k) * value)
