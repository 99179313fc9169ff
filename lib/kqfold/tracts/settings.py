"""Which atlas the tracts come from."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import model_validator

from kqfold.settings import Settings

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
        return "SMATT" + hashlib.sha256(f"{self.folder}\n{self.template}".encode()).hexdigest()[:6]
