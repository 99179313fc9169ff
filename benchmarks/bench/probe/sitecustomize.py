"""Python runs this as it starts, when the folder is on PYTHONPATH. In a Snakemake job it records what the job took.

Snakemake's own benchmarks sample memory twice a second at best, and so miss peaks.
"""

import atexit
import json
import os
import sys
import time

STARTED = time.perf_counter()


@atexit.register
def record() -> None:
    job = getattr(sys.modules["__main__"], "snakemake", None)
    if not hasattr(job, "rule"):
        return
    import resource
    from pathlib import Path

    # The process's own ru_maxrss would count Snakemake's memory, from which it was forked.
    own = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    used = {
        "rule": job.rule,
        "seconds": time.perf_counter() - STARTED,
        "processor": sum(os.times()[:4]),
        "gigabytes": max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024 / 1e9,
        "requested": job.resources.mem_mb / 1000,
    }
    with Path("jobs.jsonl").open("a") as file:
        print(json.dumps(used), file=file)
