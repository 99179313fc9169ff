"""launch.py RECORD COMMAND...: run a command, and write down what it took.

A child's peak memory is never less than its parent's was, so the parent has to be as small as this.
"""

import ctypes
import json
import os
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36  # of Linux's prctl

record, *command = sys.argv[1:]
# The process that forks a workflow's jobs ends after Snakemake. Adopted and waited for, it is counted too.
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
start = time.perf_counter()
status = os.waitpid(os.posix_spawnp(command[0], command, os.environ), 0)[1]
seconds = time.perf_counter() - start
with suppress(ChildProcessError):
    while True:
        os.wait()
used = resource.getrusage(resource.RUSAGE_CHILDREN)
processor = used.ru_utime + used.ru_stime
Path(record).write_text(
    json.dumps({"seconds": seconds, "processor": processor, "gigabytes": used.ru_maxrss * 1024 / 1e9})
)
sys.exit(status != 0)
