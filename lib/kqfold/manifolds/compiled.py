"""The choice between numba's kernels, which serve a CPU, and torch's operations, which serve any device."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from kqfold import threads

Result = TypeVar("Result")

_allowed = True
# OpenMP's call that runs a function on each of a team of threads, if torch is built on an OpenMP that has it.
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_Member = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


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
    if parts == 1:
        return list(map(work, runs))
    return _in_team(work, list(runs)) if _parallel else threads.each(work, runs)


def _in_team(work: Callable[[slice], Result], runs: list[slice]) -> list[Result]:
    """On torch's own threads. They spin for a while after each operation, and would take the cores from any others."""
    results: list[Future[Result]] = [Future() for _ in runs]
    waiting = zip(runs, results, strict=True)

    def member(_: int) -> None:
        for run, result in waiting:
            try:
                result.set_result(work(run))
            except BaseException as error:  # it can't pass through OpenMP
                result.set_exception(error)

    assert _parallel
    _parallel(_Member(member), None, torch.get_num_threads(), 0)  # a smaller team would end some of the threads
    return [result.result(timeout=0) for result in results]
