"""One limit on the threads of every numerical library."""

import math
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from threadpoolctl import threadpool_limits

VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "MRTRIX_NTHREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
# A container's processor time in each period, under either version of Linux's control groups. "max" or -1 is no limit.
QUOTAS = (
    [Path("/sys/fs/cgroup/cpu.max")],
    [Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"), Path("/sys/fs/cgroup/cpu/cpu.cfs_period_us")],
)
Result = TypeVar("Result")


def allocated() -> int:
    """The cores given to this process: the fewest of its affinity, SLURM's count and a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in QUOTAS:
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or cores))


def available() -> int:
    """The threads to use: the limit in force, else the cores allocated."""
    cores = allocated()
    return min(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or cores), cores)


def limit(threads: int | None = None) -> None:
    """Hold libraries, loaded or yet to be, to this many threads (by default, those available), if allocated."""
    threads = min(threads or available(), allocated())
    os.environ.update(dict.fromkeys(VARIABLES, str(threads)))
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages, which spare torch most of its page faults
    threadpool_limits(threads)
    if numba := sys.modules.get("numba"):
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    else:
        os.environ["NUMBA_NUM_THREADS"] = str(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    if itk := sys.modules.get("SimpleITK"):
        itk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)


def each(function: Callable[..., Result], *arguments: Iterable[object]) -> list[Result]:
    """`map` on the threads available. A function that calls BLAS belongs under `threadpool_limits(1)`."""
    if (workers := available()) == 1:
        return list(map(function, *arguments))
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, *arguments))
