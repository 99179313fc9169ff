"""The choice between numba's kernels, which serve a CPU, and torch's operations, which serve any device."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

_allowed = True


def is_compiled(tensor: Tensor) -> bool:
    """Whether numba's kernels serve this tensor, rather than torch's operations."""
    return _allowed and tensor.is_cpu


@contextmanager
def portable() -> Iterator[None]:
    """Run on a CPU the code that a GPU would, so that the two can be compared without one."""
    global _allowed
    before, _allowed = _allowed, False
    try:
        yield
    finally:
        _allowed = before
