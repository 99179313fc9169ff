"""A numba type for `LANES` doubles in vector registers, one voxel a lane.

With it a kernel reads like the scalar algorithm and keeps its accumulators in registers, which
LLVM's loop vectoriser cannot do across an outer loop. LLVM maps the type to whatever the processor
has (AVX-512, AVX2, NEON). Lanes never mix, so a voxel's result does not depend on its companions.

All but `zeros` can be called from compiled code only. Arrays are float64 and (rows, LANES).
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numpy.typing import NDArray

LANES = 8
Lanes = Any  # for annotations: the type exists only in compiled code
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
intrinsic: Any = extending.intrinsic  # numba's own annotation counts the typing context as an argument


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _widened(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row], inbounds=True)


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """One row of an array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, args), align=8)

    return _lanes(array, row), generate


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Set one row of an array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row_pointer(context, builder, signature, args), align=8)

    return types.void(array, row, value), generate


def _elementwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A function of two operands, each of them lanes or a scalar."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(args, signature.args, strict=True)
            return emit(builder, *(_widened(context, builder, *pair) for pair in pairs))

        return _lanes(a, b), generate

    return operation


def _define(symbols: tuple[Any, ...], instruction: str) -> None:
    # "contract" lets a product and a sum fuse, and allows no other reordering.
    operation = _elementwise(lambda build, a, b: getattr(build, instruction)(a, b, flags=["contract"]))
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if _lanes in (a, b) else None)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")
maximum = _elementwise(lambda build, a, b: build.select(build.fcmp_ordered(">", a, b), a, b))
minimum = _elementwise(lambda build, a, b: build.select(build.fcmp_ordered("<", a, b), a, b))


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """A scalar in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widened(context, builder, args[0], signature.args[0])

    return _lanes(value), generate


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """The square root of each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64")
        return builder.call(root, args)

    return _lanes(value), generate


def zeros(rows: int) -> NDArray[np.float64]:
    """(rows, LANES) zeros that start on a cache line; a row that straddles two loads slowly."""
    memory = np.zeros((rows + 1) * LANES)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + rows * LANES].reshape(rows, LANES)
