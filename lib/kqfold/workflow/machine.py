"""What this machine has for the jobs of a local run to share."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

# A container's limit in bytes, under either version of Linux's control groups. "max" stands for none.
CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def local_resources() -> dict[str, int]:
    """One GPU however many there are, because every job takes the first card that it can see."""
    megabytes = [psutil.virtual_memory().total // 10**6]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            megabytes.append(int(path.read_text()) // 10**6)
    if allocated := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):  # a local run inside an allocation
        megabytes.append(allocated)
    return {"gpu": 1, "mem_mb": min(megabytes)}
