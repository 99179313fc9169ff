"""Who is analysed: one row for each independent person, and an account of everyone who is not."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kqfold.errors import InputError, about
from kqfold.sources.columns import with_scan_columns
from kqfold.statistics.profiles import ProfileTable
from kqfold.statistics.settings import Analysis
from kqfold.tables import Row, bare_label, read_subject_rows, some

LEAST_COVERAGE = 0.5  # of a tract's nodes, for a person to have its mean


@dataclass(frozen=True, eq=False)
class Sample:
    people: list[Row]  # each one's columns, from both tables
    values: np.ndarray  # (people, V), NaN where missing
    notes: list[str]  # who was left out, and why

    def select(self, chosen: np.ndarray) -> "Sample":
        """Those who are flagged."""
        return Sample([self.people[index] for index in np.flatnonzero(chosen)], self.values[chosen], self.notes)


def draw_sample(table: ProfileTable, subjects: Path | None, analysis: Analysis) -> Sample:
    """Join the tables, and keep one row for each person, and one person for each family."""
    notes: list[str] = []

    def leave_out(names: Collection[str], why: str) -> None:
        if names:
            notes.append(f"Left out {len(names)} {why}: {some(sorted(names), 6)}.")

    rows = _joined(table.scans, subjects, notes) if subjects else list(table.scans)
    rows = with_scan_columns(rows)
    columns = {name for row in rows for name in row}
    if absent := [name for name in analysis.predictors if name not in columns]:
        raise InputError(
            f"The formula names {absent[0]}, which is no column, or is empty. There are {some(sorted(columns), 20)}."
            + ("" if subjects else " Give the subjects' table with --subjects.")
        )
    if analysis.doubtful == "omit":
        leave_out([row.get("scan", row["subject"]) for row in rows if _is_doubtful(row)], "doubtful scan(s)")
        rows = [{} if _is_doubtful(row) else row for row in rows]
    scans: dict[str, list[int]] = defaultdict(list)
    has_values = np.isfinite(table.values).any(axis=1)
    for index in sorted(range(len(rows)), key=lambda index: _in_time(table.scans[index])):
        if rows[index] and has_values[index]:
            scans[rows[index]["subject"]].append(index)
    leave_out({row["subject"] for row in rows if row} - scans.keys(), f"with no value of {analysis.measure}")
    if repeats := sum(map(len, scans.values())) - len(scans):
        how = "Each one's first is used" if analysis.sessions == "first" else "Each one's are averaged"
        notes.append(f"{sum(len(own) > 1 for own in scans.values())} people have {repeats} further scans. {how}.")
    if analysis.patient and analysis.patient not in scans:
        raise InputError(f"There are no profiles of the patient {analysis.patient}. There are {some(scans)}.")

    people = {subject: rows[own[0]] for subject, own in sorted(scans.items())}
    for name in analysis.predictors:
        leave_out(lacking := [subject for subject, row in people.items() if name not in row], f"with no {name}")
        if analysis.patient in lacking:
            raise InputError(f"The patient {analysis.patient} has no {name}. Give it, or take it out of the formula.")
        people = {subject: row for subject, row in people.items() if name in row}
    relatives = _relatives(people, analysis)
    leave_out(relatives, "whose family has another member in the analysis")
    kept = [subject for subject in people if subject not in relatives]
    if analysis.sessions == "first":
        used = [scans[subject][0] for subject in kept]
        values = table.values[used]
    else:
        used = [index for subject in kept for index in scans[subject]]
        values = np.array([mean_of_present(table.values[scans[subject]].T, 0) for subject in kept])
    if doubtful := [row.get("scan", row["subject"]) for row in map(rows.__getitem__, used) if _is_doubtful(row)]:
        notes.append(f"Kept {len(doubtful)} doubtful scan(s): {some(doubtful, 6)}. Compare with --doubtful omit.")
    return Sample([people[subject] for subject in kept], values, notes)


def _is_doubtful(scan: Row) -> bool:
    return scan.get("quality") == "doubtful"


def tract_means(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(n, V) -> (n, T), over the nodes that each person has."""
    return np.column_stack([mean_of_present(each, LEAST_COVERAGE) for each in np.split(values, edges[1:-1], axis=1)])


def mean_of_present(values: np.ndarray, least_share: float) -> np.ndarray:
    """(n, m) -> (n,), NaN where none or under that share are present."""
    counts = np.isfinite(values).sum(axis=1)
    return np.where(counts >= max(least_share * values.shape[1], 1), np.nansum(values, axis=1) / counts.clip(1), np.nan)


def _joined(scans: Sequence[Row], path: Path, notes: list[str]) -> list[Row]:
    """Each scan's row with the subject table's columns; empty if that table, of people or of sessions, lacks it."""
    with about(path):
        listed = with_scan_columns(read_subject_rows(path))
    by_session = len({row["subject"] for row in listed}) < len(listed)

    def key(row: Row) -> tuple[str, str]:
        return row["subject"], bare_label(row.get("session", ""), "ses") if by_session else ""

    known: dict[tuple[str, str], Row] = {}
    for row in listed:
        if known.setdefault(key(row), row) is not row:
            raise InputError(f"{path} has several rows for {row['subject']}. Keep one, or add a session column.")
    unlisted = {row["subject"] for row in scans if key(row) not in known}
    unscanned = {row["subject"] for row in listed} - {row["subject"] for row in scans}
    alike = {name.lstrip("0").casefold() for name in unlisted} & {name.lstrip("0").casefold() for name in unscanned}
    if alike or not any(key(row) in known for row in scans):
        raise InputError(
            f"{path} has no row for {some(sorted(unlisted))}; it lists {some(sorted(unscanned or known))}. IDs are "
            "compared as text, so check their case, and that a spreadsheet has not dropped leading zeros."
        )
    for names, what in ((unlisted, f"have no row in {path.name}"), (unscanned, f"are in {path.name} with no profiles")):
        notes += [f"Left out {len(names)} who {what}: {some(sorted(names), 6)}."] * bool(names)
    return [row | known[key(row)] if key(row) in known else {} for row in scans]


def _in_time(scan: Row) -> list[object]:
    """Sorts session 2 before 10, and a baseline or `pre` before a follow-up or `post`."""
    label = scan.get("session", "").casefold()
    parts = re.split(r"(\d+)", f"{label} {scan.get('scan', '')}")
    return [not re.fullmatch(r"base(line)?|bl|pre|before|test", label), [int(x) if x.isdecimal() else x for x in parts]]


def _relatives(people: dict[str, Row], analysis: Analysis) -> set[str]:
    """All but one of each family. The seed chooses, since the order of IDs may follow the diagnosis."""

    def order(subject: str) -> tuple[bool, bytes]:
        return subject != analysis.patient, hashlib.sha256(f"{analysis.seed} {subject}".encode()).digest()

    first: dict[str, str] = {}
    related = [subject for subject in sorted(people, key=order) if "family" in people[subject]]
    return {subject for subject in related if first.setdefault(people[subject]["family"], subject) != subject}
