"""A study's scans, labelled and in one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.numpy import load_file, save

from kqfold.errors import InputError
from kqfold.files import atomic_path
from kqfold.studies.classify.covariates import encode


@dataclass(frozen=True)
class Member:
    """One scan."""

    name: str
    subject: str
    family: str
    patient: bool
    attributes: dict[str, str]
    external: bool = False  # from the study's separate test cohort, and never trained on


@dataclass(frozen=True)
class Metadata:
    """All of a dataset but its arrays."""

    members: list[Member]
    tracts: list[str]
    patients: str  # the two labels
    controls: str
    covariates: list[str]
    origin: dict[str, Any]  # what a new scan is checked against: the atlas, and how the scans were acquired
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Every scan of a study, the test cohort's included, with its label and its tract profiles."""

    about: Metadata
    arrays: dict[str, np.ndarray]  # tensors (S, T, P, 3, 3) and perhaps odfs (S, T, P, 45), NaN where missing

    @property
    def members(self) -> list[Member]:
        """The scans, in the order of the arrays."""
        return self.about.members

    @property
    def labels(self) -> np.ndarray:
        """(S,) True for patients."""
        return np.array([member.patient for member in self.members])

    @property
    def shape(self) -> dict[str, int]:
        """`tracts` and `positions`, as a classifier's constructor takes them."""
        return dict(zip(("tracts", "positions"), self.arrays["tensors"].shape[1:3], strict=True))

    def inputs(self, reads: str) -> np.ndarray:
        """The array (S, ...) for a classifier that reads tensors, odfs or covariates."""
        if reads == "covariates" and self.about.covariates:
            return encode([member.attributes for member in self.members], self.about.covariates)
        if reads not in self.arrays:
            raise InputError(f"A method of this study reads {reads}, and the cohort has none. Remove that method.")
        return self.arrays[reads]

    def write(self, path: Path) -> None:
        """Save as one safetensors file."""
        about = TypeAdapter(Metadata).dump_json(self.about).decode()
        with atomic_path(path) as scratch:
            scratch.write_bytes(save(self.arrays, {"about": about}))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Load what `write` saved."""
        with safe_open(path, "np") as file:
            about = TypeAdapter(Metadata).validate_json(file.metadata()["about"])
        return cls(about, load_file(path))


def people(members: Sequence[Member]) -> tuple[np.ndarray, np.ndarray]:
    """Each person's first scan (N,), and each scan's person (S,)."""
    keys = [f"{member.external} {member.subject}" for member in members]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def by_person(members: Sequence[Member], values: np.ndarray) -> np.ndarray:
    """(S, ...) -> (N, ...): the mean over each person's scans, leaving out NaN."""
    first, person = people(members)
    totals, counts = np.zeros((2, len(first), *values.shape[1:]))
    np.add.at(totals, person, np.nan_to_num(values))
    np.add.at(counts, person, np.isfinite(values))
    return totals / np.where(counts > 0, counts, np.nan)
