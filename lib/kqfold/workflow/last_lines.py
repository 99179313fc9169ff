"""What a run prints after all of Snakemake's output: what failed, what was set aside, and what to do."""

import atexit
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kqfold.tables import read_table
from kqfold.workflow.folders import LOGS, SET_ASIDE
from kqfold.workflow.job import FAILED

SET_ASIDE_STATUS = 3  # Snakemake's own are 1, for an error, and 2, for a wrong option
MAX_LISTED = 10  # so that the list fits a screen


def print_last(lines: Sequence[str]) -> None:
    """Print these lines to standard error as the process exits."""
    if lines:
        atexit.register(print, "", *lines, sep="\n", file=sys.stderr)


@cache
def note_if_absent(path: str) -> None:
    """Of a user's file. Snakemake stops by itself, in terms of rules."""
    if not Path(path).exists():
        print_last([f"{FAILED}{path} does not exist. Correct its path, which starts from the folder of the run."])


def failures(since: int) -> list[str]:
    """The error that ends each log written since this time, in nanoseconds of the file system's clock."""
    logs: dict[str, Path] = {}
    for log in sorted(LOGS.rglob("*.log")):
        if log.stat().st_mtime_ns >= since:
            _, failed, message = log.read_text(encoding="utf-8", errors="replace").rpartition(FAILED)
            if failed:
                logs.setdefault(message.strip(), log)
    listed = [f"{FAILED}{message}\n(The log is {log}.)" for message, log in logs.items()]
    return _shortened(listed, f"in {LOGS}")


def set_aside() -> list[str]:
    """A line for each scan that the run set aside, and a summary. There are none if no scan was."""
    rows = read_table(SET_ASIDE) if SET_ASIDE.exists() else []
    if not rows:
        return []
    listed = [f"- {row['cohort']}/{row['scan']}{_where(row)}: {row['reason']}" for row in rows]
    count = len({(row["cohort"], row["scan"]) for row in rows})
    return [
        *_shortened(listed, f"in {SET_ASIDE}"),
        f"kqfold: {count} scan(s) were set aside, and the rest are done. Mend or remove them; {SET_ASIDE} lists them.",
    ]


def _where(row: dict[str, str]) -> str:
    """An application is listed by its name alone, and any other entry as `plan.<name>`."""
    name = row.get("application", "")
    return name and f", under {name if '.' in name else f'apply.{name}'}"


def _shortened(lines: list[str], rest: str) -> list[str]:
    more = [f"...and {len(lines) - MAX_LISTED} more, {rest}."] if len(lines) > MAX_LISTED else []
    return lines[:MAX_LISTED] + more
