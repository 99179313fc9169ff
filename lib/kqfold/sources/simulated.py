"""A cohort of simulated subjects."""

import zlib
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from kqfold.data.files import ScanFiles
from kqfold.data.structural import StructuralFiles
from kqfold.physics.simulator.catalogue import BUNDLES
from kqfold.settings import Name, Settings
from kqfold.sources.base import Cohort, Entry
from kqfold.sources.subjects import structural_at

PROTOCOLS = {"hcp": {0: 18, 1000: 90, 2000: 90, 3000: 90}, "clinical": {0: 1, 1000: 30}}


def is_patient(number: int) -> bool:
    """Whether this subject of a cohort with a disease has it."""
    return number % 2 == 0


class Disease(Settings):
    """Every second subject is a patient, who has lost axons in these bundles."""

    bundles: tuple[str, ...] = Field(min_length=1)
    axon_loss: float = Field(gt=0, lt=1)

    @field_validator("bundles")
    @classmethod
    def _exist(cls, bundles: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in bundles if name not in BUNDLES]:
            raise ValueError(f"no bundle is called {unknown[0]!r}. They are {', '.join(BUNDLES)}")
        return bundles


class SimulatedCohort(Cohort):
    """Subjects that the simulator makes."""

    simulated: ClassVar[bool] = True

    source: Literal["simulated"]
    subjects: int = Field(gt=0, le=100_000)
    protocol: dict[NonNegativeInt, PositiveInt] = PROTOCOLS["hcp"]  # {b: volumes}, or a name in PROTOCOLS
    like: Name | None = None  # a cohort whose first scan gives its gradient table, in place of `protocol`
    voxel: float = Field(2.5, ge=1, le=6)  # mm
    slices: int | None = Field(None, gt=0, le=150)  # only these many, through the centrum semiovale
    snr: PositiveFloat = 30.0
    seed: NonNegativeInt = 0
    disease: Disease | None = None

    @field_validator("protocol", mode="before")
    @classmethod
    def _look_up(cls, protocol: object) -> object:
        if isinstance(protocol, str) and protocol not in PROTOCOLS:
            raise ValueError(f"use {' or '.join(PROTOCOLS)}, or volumes by b-value, such as {{0: 6, 1000: 30}}")
        return PROTOCOLS[protocol] if isinstance(protocol, str) else protocol

    @model_validator(mode="after")
    def _has_one_usable_table(self) -> Self:
        if self.like and "protocol" in self.model_fields_set:
            raise ValueError("give protocol or like, not both")
        if 0 not in self.protocol or not 6 <= sum(self.protocol.values()) - self.protocol[0] <= 2000:
            raise ValueError("protocol needs a b=0 volume and 6 to 2000 directions, such as {0: 6, 1000: 30}")
        return self

    def entries(self, folder: Path, offline: bool = False) -> list[Entry]:
        entries = []
        for number in range(1, self.subjects + 1):
            stem = folder / f"sub-{number:03}"
            files = ScanFiles(
                dwi=Path(f"{stem}_dwi.nii.gz"),
                bval=Path(f"{stem}_dwi.bval"),
                bvec=Path(f"{stem}_dwi.bvec"),
                mask=Path(f"{stem}_mask.nii.gz"),
            )
            group = {"group": "patient" if is_patient(number) else "control"} if self.disease else {}
            entries.append(Entry(f"{number:03}", files, attributes=group))
        return entries

    def structural(self, entry: Entry, folder: Path) -> StructuralFiles:
        return structural_at(folder / entry.stem)

    def seed_of(self, name: str, number: int) -> list[int]:
        """The cohort's name enters a subject's seed, so that two cohorts never hold the same subject."""
        return [zlib.crc32(name.encode()), self.seed, number]

    def is_fetched(self) -> bool:
        return True
