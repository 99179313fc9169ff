"""Which atlas the tracts come from."""

import hashlib
import re
from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from kqfold.errors import InputError
from kqfold.settings import Settings
from kqfold.tables import some

AREAS = ("M1", "PMd", "PMv", "S1", "SMA", "preSMA")
TRACTS = tuple(f"{side}-{area}" for side in ("Left", "Right") for area in AREAS)
POSITIONS = 26


class Atlas(Settings):
    """The 12 SMATT masks and an FA template in their space. What is left out is downloaded."""

    folder: Path | None = None
    """A folder that holds the masks: `Left-M1-S-MATT.nii` and so on."""
    template: Path | None = None
    """An FA template in the masks' space, which for SMATT is FSL's MNI152."""
    stand_in: bool = False
    """Use the simulator's own bundles and FA instead. For simulated cohorts only."""
    align: bool = True
    """Take out the offset of a `template` from the masks. A model from 0.1.0 was trained without."""

    @field_validator("folder", "template")
    @classmethod
    def _from_home(cls, path: Path | None) -> Path | None:
        return path and path.expanduser()

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.stand_in and (self.folder or self.template):
            raise ValueError("the stand-in atlas brings its own masks and template: remove `folder` and `template`")
        return self

    @property
    def label(self) -> str:
        """A name for paths (BIDS's `atlas-<label>`) that differs between atlases."""
        if self.stand_in:
            return "standin"
        if self.folder is None and self.template is None:
            return "SMATT"
        origin = f"{self.folder}\n{self.template}" + "\nunaligned" * (bool(self.template) and not self.align)
        return "SMATT" + hashlib.sha256(origin.encode()).hexdigest()[:6]

    def absolute(self) -> Self:
        """As a model records it, so that it names the same files from any working folder."""
        return self.model_copy(update={key: path.absolute() for key, path in self if isinstance(path, Path)})

    def files(self) -> list[Path]:
        """The user's own masks and template. Raises InputError if one is not there."""
        if self.template and not self.template.is_file():
            raise InputError(f"The template {self.template} is not a file. Name an FA template in NIfTI format.")
        masks = find_masks(self.folder).values() if self.folder else ()
        return [*masks, *filter(None, [self.template])]


def find_masks(folder: Path) -> dict[str, Path]:
    """Each tract's file in or just below `folder`, under either release's spelling."""
    if not folder.is_dir():
        raise InputError(f"The atlas {folder} is not a folder. Name the folder that holds the unpacked SMATT masks.")
    files = sorted([*folder.glob("*"), *folder.glob("*/*")])
    found = {
        tract: [file for file in files if re.fullmatch(rf"{tract}-S-?MATT\.nii(\.gz)?", file.name, re.IGNORECASE)]
        for tract in TRACTS
    }
    if missing := [tract for tract, matches in found.items() if not matches]:
        raise InputError(
            f"{folder} has no mask for {some(missing)}. It needs all 12 of SMATT's, named like "
            f"{missing[0]}-S-MATT.nii or {missing[0]}-SMATT.nii.gz."
        )
    for tract, matches in found.items():
        if len(matches) > 1:
            raise InputError(f"{folder} has several masks for {tract}: {some(matches)}. Keep one.")
    return {tract: matches[0] for tract, matches in found.items()}
