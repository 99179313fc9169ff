"""launch.py RECORD COMMAND...: run a command, and write down what it took.

A child's peak memory is never less than its parent's was, so the parent has to be as small as this.
"""

import json
import os
import sys
import time
from pathlib import Path

record, *command = sys.argv[1:]
start = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
seconds, processor = time.perf_counter() - start, used.ru_utime + used.ru_stime
Path(record).write_text(
    json.dumps({"seconds": seconds, "processor": processor, "gigabytes": used.ru_maxrss * 1024 / 1e9})
)
sys.exit(status != 0)
