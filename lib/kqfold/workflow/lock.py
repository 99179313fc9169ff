"""Starting again after a kill, which leaves Snakemake's lock on the folder."""

import shutil
import socket
from pathlib import Path

import psutil

from kqfold.provenance import read_json, write_json

LOCKS = Path(".snakemake/locks")
OWNER = Path(".snakemake/kqfold-run.json")


def record_owner() -> None:
    """Note that this process holds the lock. Only for local runs: jobs on a cluster outlive it."""
    write_json(OWNER, {"host": socket.gethostname(), "pid": psutil.Process().pid})


def release_if_dead() -> None:
    """Unlock and tidy the folder if the run that locked it was on this machine and is gone."""
    if not OWNER.exists():
        return
    owner = read_json(OWNER)
    if owner["host"] != socket.gethostname():
        if not any(LOCKS.glob("*")):  # that run ended, and must not be taken for the next one
            OWNER.unlink(missing_ok=True)
    elif not psutil.pid_exists(owner["pid"]):
        if any(LOCKS.glob("*")):
            for half_written in list(Path("results").rglob(".partial-*")):
                shutil.rmtree(half_written, ignore_errors=True)
        shutil.rmtree(LOCKS, ignore_errors=True)
        OWNER.unlink(missing_ok=True)
