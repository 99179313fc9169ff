"""Products of small matrices for numba kernels, with a tile of the result held in vector registers.

A BLAS can't be called once a voxel from many threads without starting threads of its own, and on AMD's processors
those that torch and numpy ship use AVX2 alone, at half of this speed. Matrices are C-ordered, and the length of their
rows of points is a multiple of `ROW_MULTIPLE`.
"""

import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from kqfold.jit import njit
from kqfold.processor import WIDE

# A tile must fit the registers.
ROWS, ROW_BYTES = 6, 256 if WIDE else 64
INNER_ROWS, INNER_BYTES = (4, 64) if WIDE else (2, 32)
ROW_MULTIPLE = 64
FLAGS = ("contract", "reassoc", "nsz")  # sums in any order, but NaN still spreads

intrinsic: Any = extending.intrinsic  # numba's own annotation counts the typing context as an argument
# Kernels allocate nothing, so they need no reference counts, which would cost an atomic operation for each row taken.
kernel: Any = njit(cache=True, nogil=True, fastmath=set(FLAGS), error_model="numpy", _nrt=False)


class _Matrix:
    """A matrix in the code being compiled."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder, self.data = builder, array.data
        self.height, self.width = cgutils.unpack_tuple(builder, array.shape)

    def rows(self, first: Any, count: int) -> list[Any]:
        """Pointers to some rows. Past the end the last is repeated, so an edge needs no code of its own."""
        code = self.builder
        last = code.sub(self.height, first.type(1))
        numbers = (code.add(first, first.type(row)) for row in range(count))
        clamped = (code.select(code.icmp_signed("<", number, last), number, last) for number in numbers)
        return [code.gep(self.data, [code.mul(number, self.width)]) for number in clamped]


def _at(code: Any, row: Any, column: Any, vector: Any) -> Any:
    return code.bitcast(code.gep(row, [column]), vector.as_pointer())


def _accumulate(code: Any, total: Any, first: Any, second: Any) -> None:
    code.store(code.fadd(code.load(total), code.fmul(first, second, flags=FLAGS), flags=FLAGS), total)


def _sum_of_each(code: Any, vectors: list[Any]) -> Any:
    """One vector of their sums. Adding neighbours in two vectors at once takes a third of the work of one by one."""

    def picked(first: Any, second: Any, places: range) -> Any:
        return code.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(places))(list(places)))

    count, width, zero = len(vectors), vectors[0].type.count, vectors[0].type(None)
    for _ in range(width.bit_length() - 1):
        pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=zero)
        vectors = [code.fadd(*(picked(*pair, range(odd, 2 * width, 2)) for odd in (0, 1))) for pair in pairs]
    return picked(vectors[0], vectors[1] if count > width else zero, range(count))


@intrinsic
def _product_tile(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, args: Any) -> None:
        a, b, c = (_Matrix(context, code, *pair) for pair in zip(signature.args[:3], args, strict=False))
        vector = ir.VectorType(context.get_data_type(out.dtype), 8 * ROW_BYTES // out.dtype.bitwidth)
        totals = [cgutils.alloca_once_value(code, vector(None)) for _ in range(ROWS)]
        rows, everywhere = a.rows(args[3], ROWS), ir.VectorType(ir.IntType(32), vector.count)(None)
        with cgutils.for_range(code, a.width) as loop:
            shared = code.load(_at(code, code.gep(b.data, [code.mul(loop.index, b.width)]), args[4], vector), align=4)
            for total, start in zip(totals, rows, strict=True):
                one = code.insert_element(vector(None), code.load(code.gep(start, [loop.index])), ir.IntType(32)(0))
                _accumulate(code, total, code.shuffle_vector(one, one, everywhere), shared)
        for total, start in zip(totals, c.rows(args[3], ROWS), strict=True):
            code.store(code.load(total), _at(code, start, args[4], vector), align=4)

    return types.void(left, right, out, types.intp, types.intp), emit


@intrinsic
def _inner_tile(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, args: Any) -> None:
        a, b, c = (_Matrix(context, code, *pair) for pair in zip(signature.args[:3], args, strict=False))
        vector = ir.VectorType(context.get_data_type(out.dtype), 8 * INNER_BYTES // out.dtype.bitwidth)
        totals = [[cgutils.alloca_once_value(code, vector(None)) for _ in range(ROWS)] for _ in range(INNER_ROWS)]
        starts, whole = (a.rows(args[3], INNER_ROWS), b.rows(args[4], ROWS)), args[3].type
        with cgutils.for_range_slice(code, whole(0), a.width, whole(vector.count)) as (index, _):
            firsts, seconds = ([code.load(_at(code, each, index, vector), align=4) for each in side] for side in starts)
            for across, second in enumerate(seconds):
                for down, first in enumerate(firsts):
                    _accumulate(code, totals[down][across], first, second)
        for line, start in zip(totals, c.rows(args[3], INNER_ROWS), strict=True):
            sums = _sum_of_each(code, [code.load(total) for total in line])
            place = _at(code, start, args[4], sums.type)
            code.store(code.fadd(code.load(place, align=4), sums), place, align=4)

    return types.void(left, right, out, types.intp, types.intp), emit


@kernel
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out (J, N) = left (J, K) @ right (K, N)"""
    for column in range(0, right.shape[1], ROW_BYTES // right.itemsize):
        for row in range(0, len(left), ROWS):
            _product_tile(left, right, out, row, column)


@kernel
def add_inner_products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out[:J, :K] += left (J, N) @ right (K, N).T. `out` is of `inner_shape`, and its margin is overwritten."""
    for column in range(0, len(right), ROWS):
        for row in range(0, len(left), INNER_ROWS):
            _inner_tile(left, right, out, row, column)


def inner_shape(left: int, right: int) -> tuple[int, int]:
    """The size of a result of `add_inner_products`, in whole tiles."""
    return left + -left % INNER_ROWS, right + -right % ROWS
