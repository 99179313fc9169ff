"""What each finished job was made from, and the files that it wrote.

Snakemake goes by dates, looks only for the outputs that another job asks for, and forgets a job's settings with its own
folder. These records lie with the results, and decide by content.
"""

import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kqfold.files import write_text
from kqfold.provenance import read_json, write_json
from kqfold.workflow.contents import digest_of
from kqfold.workflow.folders import RECORDS, RESULTS

JOBS = RECORDS / "jobs"
# It is newer than every result. A job that is out of date takes it as an input, and the others as an ancient one.
OUT_OF_DATE = ".snakemake/out-of-date"


def renew_out_of_date() -> None:
    """Make the file OUT_OF_DATE newer than every result."""
    write_text(Path(OUT_OF_DATE), f"{time.time_ns()}\n")  # Snakemake overlooks a newer file with the same content


def settings_digest(args: object, code: str) -> str:
    """A digest of a job's arguments and of the digest of its code."""
    return hashlib.sha256(repr((args, code)).encode()).hexdigest()


def record_path(first_output: str) -> Path:
    """Where the record of the job with this first output lies."""
    return JOBS / f"{first_output.removeprefix(f'{RESULTS}/')}.json"


@dataclass(frozen=True)
class Record:
    """One finished job."""

    config: str  # the file of the last run that needed the job
    settings: str  # a digest of the arguments and code
    contents: str  # a digest of the inputs
    inputs: list[str]
    outputs: list[str]  # as the rule declares them; some are folders
    files: list[str]  # all that it wrote, in those folders and beside them
    log: str

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if the file is absent or damaged, so that the job runs again."""
        try:
            return cls(**read_json(path))
        except (OSError, ValueError, TypeError):
            return None

    def write(self) -> None:
        """Save under results/records."""
        write_json(record_path(self.outputs[0]), self)


def is_current(first_output: str, settings: str | None, inputs: Iterable[str]) -> bool:
    """Whether a job has run on these contents and, unless they are None, settings, and all its files are there."""
    record = Record.read(record_path(first_output))
    return (
        record is not None
        and settings in (None, record.settings)
        and all(map(os.path.exists, record.files))
        and record.contents == digest_of(inputs)
    )


def forget(first_output: str, config: str) -> None:
    """Before a job runs again, remove what it wrote last time. Snakemake removes only what its rule now declares."""
    path = record_path(first_output)
    if (record := Record.read(path)) and record.config == config:
        for file in record.files:
            Path(file).unlink(missing_ok=True)
    path.unlink(missing_ok=True)
