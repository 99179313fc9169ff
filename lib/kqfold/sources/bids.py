"""Cohorts in BIDS trees: raw datasets, and QSIPrep's outputs."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints, field_validator

from kqfold.data.files import ScanFiles
from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError
from kqfold.sources.base import Cohort, Entry
from kqfold.sources.bids_layout import Image, images, list_folder, structural_image
from kqfold.sources.columns import read_attributes
from kqfold.sources.subjects import Label, Problems, Subjects, UserPath, present_structural
from kqfold.tables import Row, bare_label, some

# Any that a file's name may hold, so that whatever tells two images apart can choose between them.
Entity = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9]+$")]
_USUAL_ENTITIES = ("ses", "acq", "rec", "dir", "run", "part", "chunk", "space", "res", "desc")
_INDICES = ("run", "chunk")


class TreeCohort(Cohort):
    """Every session is a scan. Where a session has several images, the user chooses."""

    folder: UserPath
    subjects: Subjects | None = None  # only these
    participants: UserPath | None = None  # by default the tree's participants.tsv, if it has one
    select: dict[Entity, tuple[Label | None, ...]] = {}  # the values to take; null takes names without the entity
    runs: Literal["one", "each"] = "one"  # each: every run is a scan of its own

    @field_validator("select", mode="before")
    @classmethod
    def _as_lists(cls, select: object) -> object:
        if not isinstance(select, dict):
            return select
        return {name: value if isinstance(value, list | tuple) else [value] for name, value in select.items()}

    def entries(self, folder: Path, offline: bool = False) -> list[Entry]:
        problems = Problems()
        found = self._images(problems)[0]
        rows: dict[str, Row] = {}
        with problems.noting():
            rows = self._participants([subject for subject in found if found[subject]])
        entries = []
        for subject, own in found.items():
            for (session, run), rivals in self._by_scan(own).items():
                entry = Entry(subject, None, session, run, rows.get(subject, {}))
                entries.append(problems.with_files(entry, partial(_files_of, subject, rivals)))
        without = [subject for subject in found if not found[subject]]
        if without and (self.subjects or len(without) == len(found)):
            problems.append(f"{self._none_for(without)} Check source, select and subjects.")
        problems.check(entries)
        return entries

    def structural(self, entry: Entry, folder: Path) -> StructuralFiles:
        assert entry.files is not None
        paths = {suffix.lower(): structural_image(entry.files.dwi, suffix) for suffix in ("T1w", "T2w")}
        return present_structural("In a DataLad dataset, run `datalad get` on it.", **paths)

    def notes(self, folder: Path) -> list[str]:
        found, present = self._images(Problems())
        without = [subject for subject, own in found.items() if not own]
        notes = [f"{self._none_for(without, len(without))} They are left out."] if without else []
        if self.subjects is None and (absent := [name for name in self._participants([]) if name not in present]):
            notes.append(f"{self.folder} has no folder for the participants {some(absent)}. They are left out.")
        return notes

    def _is_scan(self, entities: dict[str, str]) -> bool:
        return True

    def _none_for(self, subjects: list[str], most: int = 8) -> str:
        fitting = " that fits select" if self.select else ""
        return f"{self.folder} has no {self.source} diffusion image{fitting} for {some(subjects, most)}."

    def _images(self, problems: Problems) -> tuple[dict[str, list[Image]], set[str]]:
        """Each chosen subject's images that fit `select`, and all the tree's subjects."""
        top, folders = list_folder(self.folder, "sub")
        if not folders:
            raise InputError(f"{self.folder} has no sub-* folders. Set folder to the top of the BIDS tree.")
        found = {}
        for subject in problems.choose(self.subjects, folders, self.folder):
            with problems.noting():
                found[subject] = list(images(folders[subject], top))
        named = {name for own in found.values() for image in own for name in image.file.entities}
        if unknown := sorted(set(self.select) - named - set(_USUAL_ENTITIES)):
            raise InputError(f"select names {some(unknown)}, which no image has. Use one of {some(sorted(named), 20)}.")
        return {subject: list(filter(self._fits, own)) for subject, own in found.items()}, set(folders)

    def _fits(self, image: Image) -> bool:
        entities = {**image.file.entities, "ses": image.session}
        return self._is_scan(image.file.entities) and all(
            _comparable(name, entities.get(name)) in [_comparable(name, value) for value in values]
            for name, values in self.select.items()
        )

    def _by_scan(self, own: list[Image]) -> dict[tuple[str | None, str | None], list[Image]]:
        scans = defaultdict(list)
        for image in own:
            scans[image.session, image.file.entities.get("run") if self.runs == "each" else None].append(image)
        return scans

    def _participants(self, scanned: list[str]) -> dict[str, Row]:
        """BIDS lets the table list people who have no folder."""
        path = self.participants or self.folder / "participants.tsv"
        return read_attributes(path, expected=scanned) if self.participants or path.exists() else {}


class BIDSCohort(TreeCohort):
    """The raw diffusion scans of a BIDS dataset."""

    source: Literal["bids"]
    state: Literal["preprocessed", "raw"] = "raw"


class QSIPrepCohort(TreeCohort):
    """QSIPrep's preprocessed scans, in each subject's own space."""

    source: Literal["qsiprep"]

    def _is_scan(self, entities: dict[str, str]) -> bool:
        # The subject's own space was called T1w before QSIPrep 0.24.
        return entities.get("desc") == "preproc" and entities.get("space") in ("ACPC", "T1w")


def _comparable(entity: str, value: str | None) -> str | None:
    """Runs and chunks are numbers, and a lone one needs none: run-01, run-1 and no run at all are the same."""
    if entity in _INDICES:
        return bare_label(value or "1", entity).lstrip("0")
    return value and bare_label(value, entity)


def _files_of(subject: str, rivals: list[Image]) -> ScanFiles:
    first = rivals[0]
    if len(rivals) > 1:
        names = dict.fromkeys(name for image in rivals for name in image.file.entities)
        differing = [name for name in names if len({image.file.entities.get(name) for image in rivals}) > 1]
        example = ", ".join(f"{name}: {first.file.entities.get(name)!r}".replace("None", "null") for name in differing)
        remedy = f"Choose with select, such as select: {{{example}}}" if differing else "Remove all but one"
        each = ", or set runs: each" if differing == ["run"] else ""
        raise InputError(
            f"{Path(first.file.path).parent} has {len(rivals)} diffusion images: "
            f"{some(Path(image.file.path).name for image in rivals)}. {remedy}{each}."
        )
    named = first.file.entities
    if named.get("sub") != subject or named.get("ses", first.session) != first.session:
        raise InputError(f"{first.file.path} is named for another subject or session than its folder. Mend either.")
    return first.scan_files()
