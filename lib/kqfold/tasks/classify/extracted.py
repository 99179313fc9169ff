"""A scan once its tracts are extracted: what a study gathers, and what a model scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kqfold.provenance import read_json
from kqfold.sources.afq import Length, NodeRange, read_nodes
from kqfold.sources.base import Entry
from kqfold.tables import read_table
from kqfold.tracts.profiles import Profiles

Acquisition = Mapping[str, list[float]]  # voxel_sizes in mm and shells; empty where there was no scan
# Columns of the quality table, and what the report calls them.
MOTION = {
    "translation_mean_mm": "motion: mean shift (mm)",
    "rotation_mean_degrees": "motion: mean turn (degrees)",
    "outlier_percent": "outlier slices (%)",
}


@dataclass(frozen=True)
class Extracted:
    entry: Entry
    profiles: Profiles
    acquisition: Acquisition = field(default_factory=dict)
    length: Length | None = None  # of AFQ profiles


def read_tracts(folder: Path) -> tuple[Profiles, Acquisition]:
    """From what `kqfold tracts` writes."""
    given = read_json(folder / "tensors.json")["Acquisition"]
    voxel = round(float(np.cbrt(np.prod(given["voxel_size"]))), 2)
    return Profiles.read(folder), {"voxel_sizes": [voxel], "shells": [round(b, -1) for b in given["shells"]]}


@dataclass(frozen=True)
class Extraction:
    """Where some scans' profiles lie."""

    entries: Sequence[Entry]
    profiles: Path | Sequence[Path]  # one nodes.csv, or each entry's folder of tracts
    quality: Path | None = None  # the cohort's quality table, whose measures of motion join the attributes
    node_range: NodeRange | None = None  # of a nodes.csv

    def read(self) -> list[Extracted]:
        if isinstance(self.profiles, Path):
            by_name = {entry.stem: profiles for entry, profiles in read_nodes(self.profiles, self.node_range)}
            length = Length(next(iter(by_name.values())).tensors.shape[1], stated=bool(self.node_range))
            return [Extracted(entry, by_name[entry.stem], length=length) for entry in self.entries]
        rows = read_table(self.quality, key=["scan"]) if self.quality else []
        motion = {row["scan"]: {name: row[name] for name in MOTION if name in row} for row in rows}
        return [
            Extracted(
                replace(entry, attributes={**entry.attributes, **motion.get(entry.stem, {})}), *read_tracts(folder)
            )
            for entry, folder in zip(self.entries, self.profiles, strict=True)
        ]
