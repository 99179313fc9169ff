"""Which bundles to track, from which atlas, and on which model's FODs."""

import hashlib
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from kqfold.errors import InputError
from kqfold.methods.registry import DEFAULT_METHOD, pretrained_or_classical
from kqfold.settings import Settings
from kqfold.tracts.settings import TRACTS, find_masks

HCP1065_FILES = ("ICBM152_adult.fib.gz", "ICBM152_adult.tt.gz", "ICBM152_adult.tt.gz.txt")
OWN_TEMPLATES = ("template.nii.gz", "template.nii")  # beside a user's streamlines
Kind = Literal["hcp1065", "streamlines", "smatt", "stand-in"]


class Tracking(Settings):
    """The settings of `kqfold bundles`. An atlas or template that is left out is downloaded."""

    atlas: Path | None = None
    """A folder of HCP1065's three files, of .tck or .trk files, or of SMATT's masks."""
    template: Path | None = None
    """An FA template in the space of a user's streamlines, or of SMATT."""
    only: tuple[str, ...] | None = Field(None, min_length=1)
    """Bundles by name, or `all`. By default HCP1065's major ones, or all of another atlas."""
    stand_in: bool = False
    """Use the simulator's own bundles and FA instead. For simulated cohorts only."""
    model: str = DEFAULT_METHOD
    """What gives the FODs and maps: a model folder, or a method that needs no training."""
    seed: NonNegativeInt = 0

    @field_validator("atlas", "template")
    @classmethod
    def _from_home(cls, path: Path | None) -> Path | None:
        return path and path.expanduser()

    @field_validator("only", mode="before")
    @classmethod
    def _as_names(cls, given: object) -> object:
        """Names may be joined by commas."""
        words = [given] if isinstance(given, str) else given
        if isinstance(words, list | tuple):
            return [name.strip() for each in words for name in str(each).split(",") if name.strip()]
        return given

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.stand_in and (self.atlas or self.template):
            raise ValueError("the stand-in atlas brings its own bundles and template: remove `atlas` and `template`")
        return self

    def kind(self) -> Kind:
        """What the atlas is, by its files. With no folder it is HCP1065, unless only SMATT's tracts are named."""
        if self.stand_in:
            return "stand-in"
        if self.atlas is None:
            smatt = {tract.casefold() for tract in TRACTS}
            return "smatt" if self.only and {name.casefold() for name in self.only} <= smatt else "hcp1065"
        if not self.atlas.is_dir():
            raise InputError(f"The atlas {self.atlas} is not a folder. Name the folder that holds the atlas's files.")
        if self.streamline_files():
            return "streamlines"
        if any((self.atlas / name).exists() for name in HCP1065_FILES):
            return "hcp1065"
        if any(re.search("S-?MATT", file.name, re.IGNORECASE) for file in self.atlas.iterdir()):
            return "smatt"
        raise InputError(
            f"{self.atlas} holds no atlas: neither HCP1065's {HCP1065_FILES[1]}, nor .tck files, nor SMATT's masks. "
            "Name another folder, or leave it out to have HCP1065 downloaded."
        )

    def streamline_files(self) -> list[Path]:
        """A user's own bundles. Hidden files, such as macOS leaves on a shared disk, are none."""
        files = sorted(self.atlas.glob("[!.]*")) if self.atlas else []
        return [file for file in files if file.suffix.lower() in (".tck", ".trk")]

    def own_template(self) -> Path | None:
        beside = (self.atlas / name for name in OWN_TEMPLATES) if self.atlas else ()
        return self.template or next(filter(Path.exists, beside), None)

    def files(self) -> list[Path]:
        """The user's files that make the atlas. Raises InputError if one is not there."""
        kind, files = self.kind(), []
        if kind == "hcp1065" and self.template:
            raise InputError("HCP1065 brings its own template. Leave out --template (in a config, `template`).")
        if self.atlas and kind == "smatt":
            files = list(find_masks(self.atlas).values())
        elif self.atlas:
            files = self.streamline_files() or [self.atlas / name for name in HCP1065_FILES]
        files += filter(None, [self.own_template()] * (kind != "hcp1065"))
        if missing := [file for file in files if not file.is_file()]:
            raise InputError(f"{missing[0]} is missing, and the atlas needs it. Copy or download it again.")
        return files

    def absolute(self) -> Self:
        """As a model records it, so that it names the same files from any working folder."""
        paths = {key: path.absolute() for key, path in self if isinstance(path, Path)}
        model = {} if self.model in pretrained_or_classical() else {"model": str(Path(self.model).absolute())}
        return self.model_copy(update=paths | model)

    @property
    def label(self) -> str:
        """A name for paths (BIDS's `atlas-<label>`) that differs between settings."""
        return "bundles" + hashlib.sha256(repr(self).encode()).hexdigest()[:6]
