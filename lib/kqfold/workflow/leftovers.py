"""Results that the config no longer asks for, such as a removed subject's. They are moved, never deleted."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kqfold.workflow.folders import REMOVED, RESULTS
from kqfold.workflow.records import JOBS, Record, record_path

_TIMESTAMP = ".snakemake_timestamp"  # Snakemake's, in a folder that a job makes


class Leftovers:
    """Of a folder in which `config` has made its `targets`. Another config's results stay while its file does."""

    def __init__(self, config: str, targets: Iterable[str]) -> None:
        self.config = config
        oldest_first = sorted(JOBS.rglob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        records = list(filter(None, map(Record.read, oldest_first)))
        self.needed = _behind(targets, records)
        # Studies and applications of one name overwrite each other. Cohorts are shared.
        ours = set(map(_folder, self.needed))
        needed = set(map(id, self.needed))
        self.unwanted: list[Record] = []
        others: list[Record] = []
        for record in (record for record in records if id(record) not in needed):
            is_anothers = record.config != config and Path(record.config).is_file() and _folder(record) not in ours
            (others if is_anothers else self.unwanted).append(record)
        self.kept = {file for record in (*self.needed, *others) for file in (*record.files, record.log)}

    def move(self) -> int:
        """Move them to the same places under REMOVED, and return how many files those were."""
        for record in self.needed:
            if record.config != self.config:
                replace(record, config=self.config).write()
        moved = 0
        for record in self.unwanted:
            stamps = [f"{output}/{_TIMESTAMP}" for output in record.outputs if self.kept.isdisjoint(record.files)]
            for file in (*record.files, *stamps, record.log, str(record_path(record.outputs[0]))):
                if file not in self.kept and Path(file).is_file():
                    _move(Path(file))
                    moved += file in record.files
        return moved


def _behind(targets: Iterable[str], records: list[Record]) -> list[Record]:
    """The jobs that made the targets, their inputs, and so on. Where two made a file, it is the later one's."""
    maker = {path: record for record in records for path in (*record.outputs, *record.files)}
    waiting, found = list(targets), {}
    while waiting:
        if (record := maker.get(waiting.pop())) and id(record) not in found:
            found[id(record)] = record
            waiting += record.inputs
    return list(found.values())


def _folder(record: Record) -> tuple[str, ...]:
    """Such as results/apply/clinic. A job of the shared folders, such as work, counts as a folder of its own."""
    parts = Path(record.outputs[0]).parts
    return parts[:3] if parts[1] in ("apply", "studies", "stats", "plan") else parts


def _move(file: Path) -> None:
    target = REMOVED / file.relative_to(RESULTS)
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(file, target)
    with suppress(OSError):  # it holds other files
        os.removedirs(file.parent)
