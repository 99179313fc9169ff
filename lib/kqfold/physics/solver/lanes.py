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
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from kqfold.processor import WIDE

LANES = 16 if WIDE else 8  # two registers, so that BLOCK sums are eight chains, which hides a multiplier's latency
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


def _define(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Give a function a meaning for two operands, of which one at least is lanes. `overload` is slower to compile."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_widened(context, builder, *pair) for pair in zip(args, signature.args, strict=True)))

    type_callable(function)(lambda _: lambda a, b: _lanes if _lanes in (a, b) else None)
    for operands in ((_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes)):
        lower_builtin(function, *operands)(generate)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # "contract" lets a product and a sum fuse, and allows no other reordering.
    return lambda build, a, b: getattr(build, instruction)(a, b, flags=["contract"])


def maximum(a: Lanes, b: Lanes) -> Lanes:
    """The larger in each lane."""


def minimum(a: Lanes, b: Lanes) -> Lanes:
    """The smaller in each lane."""


_define(operator.add, _arithmetic("fadd"))
_define(operator.iadd, _arithmetic("fadd"))
_define(operator.sub, _arithmetic("fsub"))
_define(operator.isub, _arithmetic("fsub"))
_define(operator.mul, _arithmetic("fmul"))
_define(operator.truediv, _arithmetic("fdiv"))
_define(maximum, lambda build, a, b: build.select(build.fcmp_ordered(">", a, b), a, b))
_define(minimum, lambda build, a, b: build.select(build.fcmp_ordered("<", a, b), a, b))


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
    memory = np.zeros(rows * LANES + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + rows * LANES].reshape(rows, LANES)
