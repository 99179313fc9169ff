"""A cohort of local files, listed in a table with one row a scan."""

from collections import defaultdict
from pathlib import Path
from typing import Literal

from kqfold.data.files import ScanFiles
from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError, about
from kqfold.sources.base import Cohort, Entry
from kqfold.sources.columns import with_scan_columns
from kqfold.sources.subjects import Problems, Subjects, UserPath, present_structural
from kqfold.tables import Row, bare_label, read_subject_rows, some


class TableCohort(Cohort):
    """Scans that a CSV or TSV table lists, one a row."""

    source: Literal["table"]
    state: Literal["preprocessed", "raw"] = "raw"
    table: UserPath  # columns subject and dwi; perhaps session, run, bval, bvec, grad, mask; the rest are attributes
    subjects: Subjects | None = None  # only these

    def entries(self, folder: Path, offline: bool = False) -> list[Entry]:
        rows = read_subject_rows(self.table)
        with about(self.table):
            rows = with_scan_columns(rows)
        if not any("dwi" in row for row in rows):
            raise InputError(
                f"{self.table} has no dwi column; it has {some(rows[0])}. Add one with each image's path, "
                "relative to the table."
            )
        problems = Problems()
        chosen = set(problems.choose(self.subjects, dict.fromkeys(row["subject"] for row in rows), self.table))
        entries = [self._entry(row, problems) for row in rows if row["subject"] in chosen]
        problems += [f"{self.table}: {clash}" for clash in _clashes(entries)]
        problems.check(entries)
        return entries

    def structural(self, entry: Entry, folder: Path) -> StructuralFiles:
        cells = {name: entry.attributes.get(name, "") for name in ("t1w", "t2w")}
        if empty := [name for name, cell in cells.items() if not cell]:
            raise InputError(f"Give the {' and '.join(empty)} of its row in {self.table}, as paths from the table.")
        paths = {name: self._path(cell) for name, cell in cells.items()}
        return present_structural("Paths are relative to the table's folder.", **paths)

    def _path(self, cell: str) -> Path:
        # A table typed on Windows has backslashes.
        return self.table.parent / Path(cell.replace("\\", "/")).expanduser()

    def _entry(self, row: Row, problems: Problems) -> Entry:
        row = dict(row)
        subject = row.pop("subject")
        session = bare_label(row.pop("session", ""), "ses") or None
        run = bare_label(row.pop("run", ""), "run") or None
        paths = {name: self._path(row.pop(name)) for name in ScanFiles.model_fields if name in row}
        entry = Entry(subject, None, session, run, row)
        return problems.with_files(entry, lambda: _files(paths), f"{self.table}, subject {subject}: ")


def _files(paths: dict[str, Path]) -> ScanFiles:
    if "dwi" not in paths:
        raise InputError("the dwi cell is empty. Give the image's path, or remove the row.")
    if absent := [f"{path} ({name})" for name, path in paths.items() if not path.is_file()]:
        raise InputError(f"found no file {some(absent)}. Paths are relative to the table's folder.")
    return ScanFiles(**paths).found()


def _clashes(entries: list[Entry]) -> list[str]:
    """Rows that contradict each other. Each of these could put one person on both sides of a split."""
    rows, owners, families = defaultdict(list), defaultdict(set), defaultdict(set)
    for entry in entries:
        rows[entry.stem].append(entry)
        families[entry.subject].add(entry.attributes.get("family", "none"))
        if entry.files:
            owners[entry.files.dwi.resolve()].add(entry.stem)
    return [
        *(
            f"subject {same[0].subject} has {len(same)} rows. Keep one, or tell them apart in a session or run column."
            for same in rows.values()
            if len(same) > 1
        ),
        *(
            f"{some(sorted(stems))} all name {image}. Give each scan its own image."
            for image, stems in owners.items()
            if len(stems) > 1
        ),
        *(
            f"subject {subject} is in several families ({some(sorted(names))}). Give all its rows the same one."
            for subject, names in families.items()
            if len(names) > 1
        ),
    ]
