"""The diffusion images of a BIDS tree, and the files that belong to each.

One directory listing for each folder and no file opened: the Snakefile walks the tree whenever it is read.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kqfold.data.files import ScanFiles
from kqfold.errors import InputError
from kqfold.tables import some

_IMAGES = ("nii", "nii.gz")


@dataclass(frozen=True)
class File:
    """`sub-01_run-2_dwi.nii.gz` has the entities sub and run, the suffix dwi and the extension nii.gz."""

    path: str
    entities: dict[str, str]
    suffix: str
    extension: str


@dataclass(frozen=True)
class Image:
    """A diffusion image in a BIDS tree, with the files that it may inherit."""

    file: File
    session: str | None  # the folder's, which some tools leave out of the file's name
    levels: tuple[list[File], ...]  # the files beside it, then those of each folder above

    def scan_files(self) -> ScanFiles:
        """The image, with the files that belong to it."""
        bval, bvec = self._inherited("bval"), self._inherited("bvec")
        grad = self._inherited("b")
        if not grad and not (bval and bvec):
            raise InputError(
                f"{self.file.path} has no {'.bvec' if bval else '.bval'} file, beside it or in a folder above. "
                "Add it, or leave the subject out of `subjects`."
            )
        tables = {"grad": grad} | ({"bval": bval, "bvec": bvec} if bval and bvec else {})
        named = {"dwi": self.file, "mask": self._mask(), **tables}
        files = ScanFiles(**{name: Path(file.path) for name, file in named.items() if file})
        if broken := [path for path in files.paths() if not path.is_file()]:
            raise InputError(f"{some(broken)} is a link to nothing. In a DataLad dataset, run `datalad get` on it.")
        return files

    def _inherited(self, extension: str) -> File | None:
        """The nearest table that has no entity that the image lacks."""
        own = self.file.entities
        for level in self.levels:
            tables = [file for file in level if file.suffix == "dwi" and file.extension == extension]
            fitting = [file for file in tables if file.entities.items() <= own.items()]
            if fitting:
                return self._only([file for file in fitting if file.entities == own] or fitting)
        return None

    def _mask(self) -> File | None:
        """Only the one in `dwi/` is on the image's grid."""
        entities = {**self.file.entities, "desc": "brain"}
        masks = [f for f in self.levels[0] if f.suffix == "mask" and f.extension in _IMAGES and f.entities == entities]
        return self._only(masks) if masks else None

    def _only(self, files: list[File]) -> File:
        if len(files) > 1:
            raise InputError(f"{some(file.path for file in files)} all apply to {self.file.path}. Keep one.")
        return files[0]


def list_folder(folder: str | Path, entity: str) -> tuple[list[File], dict[str, str]]:
    """A folder's images, tables and masks, and the paths of its `entity`-label folders by label."""
    files, folders = [], {}
    try:
        with os.scandir(folder) as listing:
            items = sorted(listing, key=lambda item: item.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}. Check the path.") from None
    for item in items:
        stem, _, extension = item.name.partition(".")
        *pairs, suffix = stem.split("_")
        if suffix in ("dwi", "mask", "T1w", "T2w") and extension:
            entities = dict(pair.partition("-")[::2] for pair in pairs)
            files.append(File(item.path, entities, suffix, extension))
        elif item.name.startswith(f"{entity}-") and item.is_dir():
            folders[item.name.removeprefix(f"{entity}-")] = item.path
    return files, folders


def structural_image(dwi: Path, suffix: str) -> Path:
    """The T1w or T2w image of a scan's session, or else of its subject, that is in no template's space."""
    above = dwi.parent.parent
    folders = [above / "anat", *([above.parent / "anat"] if above.name.startswith("ses-") else [])]
    for folder in filter(Path.is_dir, folders):
        found = [
            Path(file.path)
            for file in list_folder(folder, "")[0]
            if file.suffix == suffix
            and file.extension in _IMAGES
            and file.entities.get("space", "ACPC") in ("ACPC", "T1w")
            and file.entities.get("part", "mag") == "mag"
        ]
        if len(found) > 1:
            raise InputError(f"{some(found)} could each be its {suffix}. Keep one, or use a table of subjects.")
        if found:
            return found[0]
    raise InputError(f"There is no {suffix} image in {' or '.join(map(str, folders))}. Add it, or omit the subject.")


def images(subject_folder: str, above: list[File]) -> Iterator[Image]:
    """A subject's diffusion images. `_sbref`, `_ADC`, `_trace` and phase images are not among them."""
    own, sessions = list_folder(subject_folder, "ses")
    for session, folder in [(None, subject_folder), *sessions.items()]:
        if not (dwi := Path(folder, "dwi")).is_dir():
            continue
        beside = list_folder(dwi, "")[0]
        between = [list_folder(folder, "")[0]] if session else []
        for file in beside:
            if file.suffix == "dwi" and file.extension in _IMAGES and file.entities.get("part", "mag") == "mag":
                yield Image(file, session, (beside, *between, own, above))
