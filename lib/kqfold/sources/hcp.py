"""A cohort of HCP Young Adult subjects, from the project's S3 bucket or from a folder on disk."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from kqfold.data.files import ScanFiles
from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError
from kqfold.provenance import read_json, write_json
from kqfold.sources.base import Cohort, Entry
from kqfold.sources.columns import read_attributes
from kqfold.sources.hcp_layout import DIFFUSION, NAMES, STRUCTURAL, Bucket, Holding, holding
from kqfold.sources.subjects import (
    Problems,
    Subjects,
    UserPath,
    fetched_files,
    fetched_structural,
    listed,
    present_structural,
)
from kqfold.tables import some

RECORD = "bucket.json"
_ID = re.compile(r"[0-9]{6}")
_LEFT_OUT = {
    "absent": "{where} has no such subject",
    "no diffusion": "no diffusion data in {where}",
    "incomplete": f"some of {', '.join(NAMES.values())} are missing from {{where}}",
}


class HCPCohort(Cohort, Bucket):
    """Subjects of the Human Connectome Project, from its S3 bucket or from a folder."""

    source: Literal["hcp"]
    subjects: Subjects | None = None  # needed for the bucket; for a folder, all by default
    participants: UserPath | None = None  # a table of attributes; its family column keeps twins together
    folder: UserPath | None = None  # holds <subject>/T1w/Diffusion, and stands in for the bucket
    keep_raw: bool = True  # false: each downloaded image is deleted once it has been used

    @model_validator(mode="after")
    def _bucket_or_folder(self) -> Self:
        remote = [name for name in (*Bucket.model_fields, "keep_raw") if getattr(self, name) != _default(name)]
        if self.folder and remote:
            raise ValueError(f"with folder, nothing is downloaded or deleted: remove {some(remote)}, or folder")
        if not self.folder and self.subjects is None:
            raise ValueError("list the subjects to download under subjects, or give a folder that holds them")
        return self

    def entries(self, folder: Path, offline: bool = False) -> list[Entry]:
        problems = Problems()
        subjects = self._subjects(problems)
        rows = {}
        if self.participants:
            with problems.noting():
                rows = read_attributes(self.participants, expected=subjects)
        problems.check()
        holdings = self._holdings(subjects, folder, offline)
        return [
            Entry(subject, self._files(subject, folder), attributes=rows.get(subject, {}))
            for subject in subjects
            if holdings.get(subject, "whole") == "whole"
        ]

    def structural(self, entry: Entry, folder: Path) -> StructuralFiles:
        if not self.folder:
            return fetched_structural(folder, entry.subject)
        paths = {kind: self._root() / entry.subject / place for kind, place in STRUCTURAL.items()}
        return present_structural("Add HCP's preprocessed structural package to the folder.", **paths)

    def is_fetched(self) -> bool:
        return self.folder is None

    def notes(self, folder: Path) -> list[str]:
        return self._left_out(self._holdings(self._subjects(Problems()), folder, offline=True))

    def _subjects(self, problems: Problems) -> list[str]:
        if self.subjects is None:
            subjects = sorted(path.name for path in self._root().iterdir() if _ID.fullmatch(path.name))
            if not subjects:
                problems.append(f"{self.folder} holds no HCP subjects. It should hold 100307/{DIFFUSION} and the like.")
            return subjects
        subjects = list(listed(self.subjects))
        if odd := [subject for subject in subjects if not _ID.fullmatch(subject)]:
            problems.append(f"subjects names {some(odd)}, but an HCP ID has six digits, such as 100307.")
        return subjects

    def _root(self) -> Path:
        """The folder of subjects. A copy of the bucket has them one level down."""
        if not (self.folder and self.folder.is_dir()):
            raise InputError(f"folder: {self.folder} is not a folder. It should hold 100307/{DIFFUSION} and the like.")
        return self.folder / self.prefix if (self.folder / self.prefix).is_dir() else self.folder

    def _files(self, subject: str, folder: Path) -> ScanFiles:
        if self.folder:
            diffusion = self._root() / subject / DIFFUSION
            return ScanFiles(**{kind: diffusion / name for kind, name in NAMES.items()})
        return fetched_files(folder, subject)

    def _holdings(self, subjects: list[str], folder: Path, offline: bool) -> dict[str, Holding]:
        """What there is of each subject. The bucket is asked once about each, so later runs need no keys."""
        if self.folder:
            root = self._root()
            return self._with_some_whole({subject: _on_disk(root / subject) for subject in subjects})
        record = read_json(folder / RECORD) if (folder / RECORD).exists() else {}
        known: dict[str, Holding] = record.setdefault(self.address, {})
        new = [subject for subject in subjects if subject not in known]
        if new and not offline:
            from kqfold.sources.hcp_bucket import list_holdings  # boto3 is slow to import

            known |= list_holdings(self, new)
            self._with_some_whole({subject: known[subject] for subject in subjects})  # a wrong prefix isn't recorded
            write_json(folder / RECORD, record)
        holdings = {subject: known[subject] for subject in subjects if subject in known}
        return holdings if new and offline else self._with_some_whole(holdings)

    def _with_some_whole(self, holdings: dict[str, Holding]) -> dict[str, Holding]:
        if "whole" not in holdings.values():
            check = "folder" if self.folder else "bucket and prefix"
            raise InputError(" ".join([*self._left_out(holdings), f"No subject is left: check subjects, {check}."]))
        return holdings

    def _left_out(self, holdings: dict[str, Holding]) -> list[str]:
        return [
            f"Left out {', '.join(subjects)}: {reason.format(where=self.folder or self.address)}."
            for kind, reason in _LEFT_OUT.items()
            if (subjects := [subject for subject in holdings if holdings[subject] == kind])
        ]


def _default(name: str) -> object:
    return HCPCohort.model_fields[name].default


def _on_disk(subject: Path) -> Holding:
    if not subject.is_dir():
        return "absent"
    return holding([name for name in NAMES.values() if (subject / DIFFUSION / name).is_file()])
