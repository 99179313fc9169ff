"""Choosing subjects, and reporting all of a listing's problems at once."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, PlainValidator

from kqfold.data.files import ScanFiles
from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError
from kqfold.sources.base import Entry, FaultyScans
from kqfold.tables import ID_COLUMNS, bare_label, column_name, folded, read_subject_rows, read_text, some

_MAX_PROBLEMS = 50


def _label(value: object) -> str:
    """The config's reader makes a number only of digits that it would print the same way: 10, but not 010."""
    if type(value) not in (str, int) or not str(value).strip():
        raise ValueError(f"{value!r} is not an ID. Put it in quotes")
    return str(value).strip()


def _subjects(value: object) -> tuple[str, ...] | Path:
    if isinstance(value, str | Path):
        return Path(value).expanduser()
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("give a list of IDs, such as ['01', '02'], or the path of a file that lists them")
    labels = tuple(bare_label(_label(each)) for each in value)
    if doubled := _doubled(labels):
        raise ValueError(f"{some(doubled)} is listed twice. Keep one")
    return labels


Label = Annotated[str, BeforeValidator(_label)]
Subjects = Annotated[tuple[str, ...] | Path, PlainValidator(_subjects)]
"""IDs, or a file of them: a bare list, or a table with a subject column."""
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def listed(subjects: tuple[str, ...] | Path) -> tuple[str, ...]:
    """The IDs of a `Subjects` setting."""
    if not isinstance(subjects, Path):
        return subjects
    lines = [line.partition("#")[0] for line in read_text(subjects).splitlines()]
    cells = [cell.strip(" \"'") for line in lines for cell in re.split("[,;\t]", line)]
    if any(column_name(cell) in ID_COLUMNS for cell in cells):
        labels = tuple(row["subject"] for row in read_subject_rows(subjects))
    else:
        labels = tuple(bare_label(word) for cell in cells for word in cell.split())
    if not labels:
        raise InputError(f"{subjects} lists no subjects. Write one ID a line.")
    if doubled := _doubled(labels):
        raise InputError(f"{subjects} lists {some(doubled)} twice. Keep one.")
    return labels


def check_case(subjects: Iterable[str], where: Path) -> None:
    """Refuse IDs such as P01 and p01. They may be one person, whom a split would put on both sides."""
    spellings = defaultdict(set)
    for subject in subjects:
        spellings[folded(subject)].add(subject)
    if alike := [" and ".join(sorted(each)) for each in spellings.values() if len(each) > 1]:
        raise InputError(
            f"{where} has IDs that differ only in case: {some(alike)}. "
            "Spell them alike if they are one person, or else rename one."
        )


def fetched_files(folder: Path, subject: str) -> ScanFiles:
    """Where a downloaded scan goes: in a folder of its own, below the cohort's."""
    stem = folder / f"sub-{subject}" / f"sub-{subject}"
    endings = {"dwi": "dwi.nii.gz", "bval": "dwi.bval", "bvec": "dwi.bvec", "mask": "mask.nii.gz"}
    return ScanFiles(**{kind: Path(f"{stem}_{ending}") for kind, ending in endings.items()})


def structural_at(stem: Path) -> StructuralFiles:
    """Where a rule puts the T1 and T2 images that it fetches or makes."""
    return StructuralFiles(t1w=Path(f"{stem}_T1w.nii.gz"), t2w=Path(f"{stem}_T2w.nii.gz"))


def fetched_structural(folder: Path, subject: str) -> StructuralFiles:
    """In a folder of their own: a download clears its folder of partial files, and the scan's may be under way."""
    return structural_at(folder / f"sub-{subject}" / "anat" / f"sub-{subject}")


def present_structural(remedy: str, **paths: Path) -> StructuralFiles:
    """The `t1w` and `t2w` files. If one is absent, the InputError ends with `remedy`."""
    if absent := [path for path in paths.values() if not path.is_file()]:
        raise InputError(f"Found no file {some(absent)}. {remedy}")
    return StructuralFiles(**paths)


class Problems(list[str]):
    """What is wrong with a cohort, gathered so that one run shows it all."""

    @contextmanager
    def noting(self, prefix: str = "") -> Iterator[None]:
        """Record an InputError and go on."""
        try:
            yield
        except InputError as error:
            self.extend(prefix + line for line in str(error).splitlines())

    def with_files(self, entry: Entry, find: Callable[[], ScanFiles], prefix: str = "") -> Entry:
        """The entry with the files that `find` gives, or else with the problem, which is recorded."""
        try:
            return replace(entry, files=find())
        except InputError as error:
            self.append(f"{prefix}{error}")
            return replace(entry, files=ScanFiles(dwi=Path(entry.stem)), problem=self[-1])

    def choose(self, subjects: tuple[str, ...] | Path | None, present: Collection[str], where: Path) -> list[str]:
        """The subjects that a setting asks for, or all that are present. One that is absent is a problem."""
        wanted = tuple(present) if subjects is None else listed(subjects)
        with self.noting():
            check_case(wanted, where)
        if absent := [label for label in wanted if label not in present]:
            self.append(
                f"subjects names {some(absent)}, but {where} has no such subject; it has {some(present)}. "
                "IDs are compared as text, leading zeros included."
            )
        return [label for label in wanted if label in present]

    def check(self, entries: Sequence[Entry] = ()) -> None:
        """Raise the problems, if any: as `FaultyScans` if they are only those of some of these entries."""
        if self:
            more = [f"...and {len(self) - _MAX_PROBLEMS} more."] if len(self) > _MAX_PROBLEMS else []
            message = "\n".join(self[:_MAX_PROBLEMS] + more)
            is_of_some_scans = len(self) == sum(bool(entry.problem) for entry in entries) < len(entries)
            raise FaultyScans(message, entries) if is_of_some_scans else InputError(message)


def _doubled(labels: tuple[str, ...]) -> list[str]:
    return [label for label, count in Counter(labels).items() if count > 1]
