"""One limit on the threads of every numerical library."""

import os
import sys

from threadpoolctl import threadpool_limits

VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "MRTRIX_NTHREADS")


def available() -> int:
    """The threads to use: the limit in force, else the cores allocated to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or cores), cores)


def limit(threads: int | None = None) -> None:
    """Hold libraries, loaded or yet to be, to this many threads (by default, those available)."""
    threads = threads or available()
    os.environ.update(dict.fromkeys(VARIABLES, str(threads)))
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages, which spare torch most of its page faults
    threadpool_limits(threads)
    if numba := sys.modules.get("numba"):
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    else:
        os.environ["NUMBA_NUM_THREADS"] = str(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
