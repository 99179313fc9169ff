"""A scan once its tracts are extracted: what a study gathers, and what a model scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kqfold.data.protocol import Protocol
from kqfold.preprocess.findings import Finding
from kqfold.provenance import read_json
from kqfold.sources.afq import Length, NodeRange, read_nodes
from kqfold.sources.base import Entry
from kqfold.tables import read_table
from kqfold.tracts.profiles import Profiles

# Attributes that a scan gains, and what the report calls them. Most are `scan_` and a column of the quality table.
PROTOCOL, DIRECTIONS = "scan_protocol", "scan_directions"
SCAN_ATTRIBUTES = {
    PROTOCOL: "the scans' protocol",
    DIRECTIONS: "number of directions",
    "scan_verdict": "quality: verdict",
    "scan_snr": "quality: SNR",
    "scan_translation_mean_mm": "motion: mean shift (mm)",
    "scan_rotation_mean_degrees": "motion: mean turn (degrees)",
    "scan_outlier_percent": "outlier slices (%)",
}


@dataclass(frozen=True)
class ScanProfiles:
    """One scan's entry in its cohort, with its tract profiles."""

    entry: Entry
    profiles: Profiles
    protocol: Protocol | None = None  # None where there was no scan
    length: Length | None = None  # of AFQ profiles
    warnings: tuple[str, ...] = ()  # the faults that remain in a doubtful scan


def read_tracts(folder: Path) -> tuple[Profiles, Protocol]:
    """From what `kqfold tracts` writes."""
    return Profiles.read(folder), Protocol.from_json(read_json(folder / "tensors.json")["Protocol"])


def _faults(folder: Path) -> tuple[str, ...]:
    findings = (Finding(**each) for each in read_json(folder / "tensors.json").get("Findings", ()))
    return tuple(str(finding) for finding in findings if not finding.is_mended)


@dataclass(frozen=True)
class ProfileSource:
    """Where some scans' profiles lie."""

    entries: Sequence[Entry]
    profiles: Path | Sequence[Path]  # one nodes.csv, or each entry's folder of tracts
    quality: Path | None = None  # the cohort's quality table, whose measures join the attributes
    node_range: NodeRange | None = None  # of a nodes.csv

    def read(self) -> list[ScanProfiles]:
        """Load each entry's profiles."""
        if isinstance(self.profiles, Path):
            by_name = {entry.stem: profiles for entry, profiles in read_nodes(self.profiles, self.node_range)}
            length = Length(next(iter(by_name.values())).tensors.shape[1], stated=bool(self.node_range))
            return [ScanProfiles(entry, by_name[entry.stem], length=length) for entry in self.entries]
        rows = read_table(self.quality, key=["scan"]) if self.quality else []
        quality = {
            row["scan"]: {f"scan_{name}": cell for name, cell in row.items() if f"scan_{name}" in SCAN_ATTRIBUTES}
            for row in rows
        }
        return [
            ScanProfiles(
                replace(entry, attributes={**entry.attributes, **quality.get(entry.stem, {})}),
                *read_tracts(folder),
                warnings=_faults(folder),
            )
            for entry, folder in zip(self.entries, self.profiles, strict=True)
        ]
