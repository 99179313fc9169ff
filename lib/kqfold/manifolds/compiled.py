"""The choice between numba's kernels, which serve a CPU, and torch's operations, which serve any device."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from kqfold import threads

Result = TypeVar("Result")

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


def in_threads(count: int, work: Callable[[slice], Result]) -> list[Result]:
    """Divide `count` items into one run for each of torch's threads, for a kernel that releases the GIL."""
    parts = max(min(torch.get_num_threads(), count), 1)
    runs = itertools.starmap(slice, itertools.pairwise(count * part // parts for part in range(parts + 1)))
    return threads.each(work, runs) if parts > 1 else list(map(work, runs))
