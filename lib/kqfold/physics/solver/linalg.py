"""Sparse products and Cholesky solves on lanes, a few rows at a time to keep the multipliers busy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kqfold.jit import njit
from kqfold.physics.solver.lanes import Lanes, load, maximum, spread, sqrt, store

Array = NDArray[np.float64]
BLOCK = 4
# The kernels allocate nothing, so they run without numba's reference counting.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
kernel = njit(cache=True, **_OPTIONS)
# For what only other kernels call, in whose cache it lies. Taking Python's tuples apart is slow to compile.
inner_kernel = njit(cache=False, no_cpython_wrapper=True, **_OPTIONS)


class Sparse(NamedTuple):
    """A matrix as groups of BLOCK rows, each with the columns in which any of its rows is not zero."""

    rows: NDArray[np.uint32]  # (groups, BLOCK)
    starts: NDArray[np.uint32]  # (groups + 1,) each group's span of the next two
    columns: NDArray[np.uint32]  # (entries,)
    values: Array  # (entries, BLOCK)


def pack(matrix: Array) -> Sparse:
    """Pack a dense matrix, leaving out most of its zeros."""
    groups = _alike(matrix != 0)
    blocks = matrix[groups]  # (groups, BLOCK, columns)
    group, column = np.nonzero(blocks.any(axis=1))
    starts = np.searchsorted(group, np.arange(len(groups) + 1))
    indices = (np.ascontiguousarray(x, np.uint32) for x in (groups, starts, column))
    return Sparse._make((*indices, np.ascontiguousarray(blocks[group, :, column])))


def _alike(pattern: NDArray[np.bool_]) -> NDArray[np.intp]:
    """(groups, BLOCK) rows: the fullest that is left, and those most like it. It stands in for any that are lacking."""
    bits = np.packbits(np.pad(pattern, ((0, 0), (0, -pattern.shape[1] % 64))), axis=1).copy().view(np.uint64)
    groups = []
    left = np.argsort(-pattern.sum(axis=1), kind="stable")
    while len(left):
        added = np.bitwise_count(bits[left] & ~bits[left[0]]).sum(axis=1)
        nearest = np.argsort(added, kind="stable")[:BLOCK]
        nearest[2 * added[nearest] > np.bitwise_count(bits[left[nearest]]).sum(axis=1)] = 0
        groups.append(left[nearest].tolist() + [left[0]] * (BLOCK - len(nearest)))
        left = np.delete(left, nearest)
    return np.array(groups)


@kernel
def butterflies(x: Array) -> None:
    """Multiply each whole four of rows by Hadamard's matrix, in place."""
    for i in range(0, len(x) - 3, 4):
        a, b = load(x, i) + load(x, i + 1), load(x, i) - load(x, i + 1)
        c, d = load(x, i + 2) + load(x, i + 3), load(x, i + 2) - load(x, i + 3)
        store(x, i, a + c)
        store(x, i + 1, b + d)
        store(x, i + 2, a - c)
        store(x, i + 3, b - d)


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


@inner_kernel
def at(i: int, j: int) -> int:
    """Where entry (i, j) of a lower triangle is held."""
    return (i * (i + 1) >> 1) + j


@kernel
def factorise(lower: Array, shared: Array, size: int, floor: float) -> None:
    """Replace a lower triangle by the Cholesky factor of its sum with `shared`, with reciprocals on the diagonal.

    Both have room for BLOCK rows past `size`, and `floor` is the least that a pivot can be.
    """
    for j in range(0, size, 2):  # blocks of three rows and two columns, which just fit AVX2's registers
        left, right = at(j, 0), at(j + 1, 0)
        first = link = second = spread(0.0)  # the pair's own triangle
        for i in range(j, size, 3):
            p, q, r = at(i, 0), at(i + 1, 0), at(i + 2, 0)
            a, e = load(lower, p + j) + shared[p + j], load(lower, p + j + 1) + shared[p + j + 1]
            b, f = load(lower, q + j) + shared[q + j], load(lower, q + j + 1) + shared[q + j + 1]
            c, g = load(lower, r + j) + shared[r + j], load(lower, r + j + 1) + shared[r + j + 1]
            for k in range(j):
                u, v = load(lower, left + k), load(lower, right + k)
                a, e = a - load(lower, p + k) * u, e - load(lower, p + k) * v
                b, f = b - load(lower, q + k) * u, f - load(lower, q + k) * v
                c, g = c - load(lower, r + k) * u, g - load(lower, r + k) * v
            if i == j:
                first = 1.0 / sqrt(maximum(a, floor))
                link = b * first
                second = 1.0 / sqrt(maximum(f - link * link, floor))
                store(lower, p + j, first)
                store(lower, q + j, link)
                store(lower, q + j + 1, second)
            else:
                _store_pair(lower, p + j, a * first, e, link, second)
                _store_pair(lower, q + j, b * first, f, link, second)
            _store_pair(lower, r + j, c * first, g, link, second)


@inner_kernel
def _store_pair(lower: Array, place: int, entry: Lanes, rest: Lanes, link: Lanes, scale: Lanes) -> None:
    store(lower, place, entry)
    store(lower, place + 1, (rest - entry * link) * scale)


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
