"""Run a branch-free formula over many small matrices, one matrix to a SIMD lane.

A formula is plain Python arithmetic on a list of numbers. Given tensors, it runs on their device.
Given `Lanes`, which have the same few methods, it writes itself out as vector instructions, and
`evaluate` runs those in a numba loop. So the CPU and the GPU share one source for the mathematics.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partialmethod
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from kqfold.jit import njit, source_digest

Number: TypeAlias = Any  # Lanes or a tensor
Numbers: TypeAlias = Sequence[Number]

WIDTH = 16  # lanes a vector; LLVM splits it to suit the processor
BLOCK = 8 * WIDTH  # matrices staged at a time, so that a formula's operands stay in the first cache
FLAGS = ("contract", "arcp", "nsz")  # fused multiply-add and reciprocals, but NaN still spreads


class Lanes:
    """A vector of floats in the code being compiled. Methods are named as on a tensor."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _vector(self, other: "Lanes | float") -> Any:
        return other.value if isinstance(other, Lanes) else self.value.type([float(other)] * WIDTH)

    def _arithmetic(self, name: str, swap: bool, other: "Lanes | float") -> "Lanes":
        pair = self.value, self._vector(other)
        return Lanes(self.builder, getattr(self.builder, name)(*(pair[::-1] if swap else pair), flags=FLAGS))

    __add__ = __radd__ = partialmethod(_arithmetic, "fadd", False)
    __mul__ = __rmul__ = partialmethod(_arithmetic, "fmul", False)
    __sub__, __rsub__ = partialmethod(_arithmetic, "fsub", False), partialmethod(_arithmetic, "fsub", True)
    __truediv__, __rtruediv__ = partialmethod(_arithmetic, "fdiv", False), partialmethod(_arithmetic, "fdiv", True)

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.value))

    def __lt__(self, other: "Lanes | float") -> Any:
        return self.builder.fcmp_ordered("<", self.value, self._vector(other))

    def where(self, condition: Any, otherwise: "Lanes | float") -> "Lanes":
        """This where the condition holds, and `otherwise` elsewhere."""
        return Lanes(self.builder, self.builder.select(condition, self.value, self._vector(otherwise)))

    def clamp_min(self, floor: "Lanes | float") -> "Lanes":
        """The greater of this and `floor`. NaN stays."""
        return Lanes(self.builder, self._vector(floor)).where(self < floor, self)

    def _builtin(self, name: str) -> "Lanes":
        kind = self.value.type
        name = f"llvm.{name}.v{WIDTH}{kind.element.intrinsic_name}"
        function = get_or_insert_function(self.builder.module, ir.FunctionType(kind, [kind]), name)
        return Lanes(self.builder, self.builder.call(function, [self.value]))

    sqrt, abs, round = (
        partialmethod(_builtin, "sqrt"),
        partialmethod(_builtin, "fabs"),
        partialmethod(_builtin, "rint"),
    )

    def _format(self) -> tuple[Any, int, int]:
        """An integer vector as wide, the bits of the mantissa and the bias of the exponent."""
        single = isinstance(self.value.type.element, ir.FloatType)
        return (
            (ir.VectorType(ir.IntType(32), WIDTH), 23, 127)
            if single
            else (ir.VectorType(ir.IntType(64), WIDTH), 52, 1023)
        )

    # The C library's log and exp take one number at a time, so they are written out here.
    def log(self) -> "Lanes":
        """The logarithm of a positive number, as that of its power of two and of what is left."""
        code, (whole, bits, _) = self.builder, self._format()
        shift, pattern = whole([bits] * WIDTH), code.bitcast(self.value, whole)
        power = code.ashr(code.sub(pattern, code.bitcast(self._vector(0.5**0.5), whole)), shift)
        rest: Number = Lanes(code, code.bitcast(code.sub(pattern, code.shl(power, shift)), self.value.type))
        z = (rest - 1) / (rest + 1)  # under 0.172, and log(rest) = 2 artanh(z)
        artanh = z * polynomial(z * z, [1 / (2 * k + 1) for k in range(bits // 5 + 1)])
        twos: Number = Lanes(code, code.sitofp(power, self.value.type))
        return 2 * artanh + twos * math.log(2) + (self - self)  # the last term keeps a NaN

    def exp(self) -> "Lanes":
        """The exponential, as a power of two times a series in what is left."""
        code, (whole, bits, bias) = self.builder, self._format()
        power = (self * (1 / math.log(2))).clamp_min(1 - bias)
        power = power.where(power < bias, bias).round()
        pattern = code.shl(code.fptosi((power + bias).value, whole), whole([bits] * WIDTH))
        series = polynomial(self - power * math.log(2), [1 / math.factorial(k) for k in range(bits // 5 + 4)])
        return series * Lanes(code, code.bitcast(pattern, self.value.type))


def polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """Horner's rule, with the constant term first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@dataclass(frozen=True)
class Formula:
    """A function of `inputs` numbers, for each of N members of G groups.

    Its first `kept` results are returned for each member, and the next `summed` for each group.
    """

    function: Callable[[Numbers], Numbers]
    inputs: int
    kept: int
    summed: int = 0


_formulas: dict[str, Formula] = {}


@intrinsic(prefer_literal=True)
def _apply(_: Any, name: Any, stage: Any, lane: Any) -> Any:
    """Run a formula on WIDTH columns of the stage: its first rows in, the rows after them out."""
    formula = _formulas[name.literal_value]

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(stage)(context, builder, args[1]).data
        vector = ir.VectorType(context.get_data_type(stage.dtype), WIDTH)

        def slot(row: int) -> Any:
            offset = builder.add(args[2], args[2].type(row * BLOCK))
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

        given = [Lanes(builder, builder.load(slot(row), align=4)) for row in range(formula.inputs)]
        for row, result in enumerate(formula.function(given), formula.inputs):
            builder.store(result.value, slot(row), align=4)
        return context.get_dummy_value()

    return types.none(name, stage, lane), emit


@cache
def _compiled(formula: Formula) -> Any:
    # This module does not import the formula's, so the name stands for that source in the cache.
    name = f"{formula.function.__name__}_{source_digest(formula.function.__module__)}"
    _formulas[name] = formula
    rows = formula.inputs + formula.kept + formula.summed

    def kernel(arrays: Any, kept: Any, summed: Any) -> None:
        stage = np.ones(rows * BLOCK, kept.dtype)
        members, _, groups = kept.shape
        for start in range(0, groups, BLOCK):
            # Unsigned indices cannot wrap round, which lets the copies vectorise.
            first, width = np.uint64(start), np.uint64(min(BLOCK, groups - start))
            for member in range(members):
                row = np.uint64(0)
                for array in arrays:
                    for plane in range(array.shape[1]):
                        if member < len(array):  # what a group shares is staged once
                            for i in range(width):
                                stage[row + i] = array[member, plane, first + i]
                        row += np.uint64(BLOCK)
                for lane in range(0, np.int64(width), WIDTH):
                    _apply(name, stage, lane)  # type: ignore[call-arg]
                for plane in range(kept.shape[1]):
                    for i in range(width):
                        kept[member, plane, first + i] = stage[row + i]
                    row += np.uint64(BLOCK)
                for plane in range(summed.shape[1]):
                    for i in range(width):
                        summed[0, plane, first + i] += stage[row + i]
                    row += np.uint64(BLOCK)

    kernel.__qualname__ = name  # a cache file and a symbol of its own
    return njit(cache=True, nogil=True)(kernel)


def evaluate(formula: Formula, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Arrays (N or 1, K, G), whose K's add up to its inputs -> (N, kept, G) and (1, summed, G)."""
    members, groups = max(map(len, arrays)), arrays[0].shape[2]
    dtype = arrays[0].dtype
    if sum(array.shape[1] for array in arrays) != formula.inputs or any(array.shape[2] != groups for array in arrays):
        raise ValueError(f"{formula.function.__name__} cannot take {[array.shape for array in arrays]}")
    kept = np.empty((members, formula.kept, groups), dtype)
    summed = np.zeros((1, formula.summed, groups), dtype)
    _compiled(formula)(tuple(np.require(array, dtype, ["C", "W"]) for array in arrays), kept, summed)
    return kept, summed
