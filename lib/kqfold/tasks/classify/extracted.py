"""A scan once its tracts are extracted: what a study gathers, and what a model scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kqfold.provenance import read_json
from kqfold.sources.afq import AFQCohort
from kqfold.sources.base import Cohort, Entry
from kqfold.tracts.profiles import Profiles

Acquisition = Mapping[str, list[float]]  # voxel_sizes in mm and shells; empty where there was no scan


@dataclass(frozen=True)
class Extracted:
    entry: Entry
    profiles: Profiles
    acquisition: Acquisition = field(default_factory=dict)


def read_extraction(folder: Path) -> tuple[Profiles, Acquisition]:
    """From what `kqfold tracts` writes."""
    given = read_json(folder / "tensors.json")["Acquisition"]
    voxel = round(float(np.cbrt(np.prod(given["voxel_size"]))), 2)
    return Profiles.read(folder), {"voxel_sizes": [voxel], "shells": [round(b, -1) for b in given["shells"]]}


def read_cohort(cohort: Cohort, entries: Sequence[Entry], folders: Sequence[Path]) -> list[Extracted]:
    """From each entry's folder of tracts, unless the cohort is one of ready-made profiles."""
    if isinstance(cohort, AFQCohort):
        return [Extracted(*pair) for pair in cohort.profiles()]
    return [Extracted(entry, *read_extraction(folder)) for entry, folder in zip(entries, folders, strict=True)]
