"""The tables with a row for each scan of a cohort: what became of it, its protocol, and its numbers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kqfold.data.protocol import Protocol, group_names
from kqfold.preprocess.cohort_scan import QC_SIDECAR
from kqfold.provenance import read_json
from kqfold.tables import write_table

DONE, SET_ASIDE = "done", "set aside"
Rows = list[dict[str, Any]]


def protocols_of(qc_folders: Mapping[str, Path]) -> dict[str, str]:
    """The protocol group of each scan that could be read, from the QC folders by scan."""
    found = {scan: read_json(folder / QC_SIDECAR).get("Protocol") for scan, folder in qc_folders.items()}
    return group_names({scan: Protocol.from_json(fields) for scan, fields in found.items() if fields})


def scan_rows(qc_folders: Mapping[str, Path], sidecars: Mapping[str, Path] | None = None) -> Rows:
    """Each scan's quality or, given an application's `sidecars`, its summary.

    Ready-made profiles have no qc_folders, and a scan that could not be read has no sidecar.
    """
    found = {scan: read_json(folder / QC_SIDECAR) for scan, folder in qc_folders.items()}
    values = {scan: qc.get("Quality", {}) for scan, qc in found.items()}
    if sidecars is not None:
        found |= {scan: read_json(path) for scan, path in sidecars.items()}
        values = {scan: sidecar.get("Summary", {}) for scan, sidecar in found.items()}
    protocols, columns = protocols_of(qc_folders), dict.fromkeys(column for row in values.values() for column in row)
    return [
        {
            "scan": scan,
            "status": SET_ASIDE if "Problem" in sidecar else DONE,
            "protocol": protocols.get(scan),
            **columns,
            **values[scan],
            "reason": sidecar.get("Problem"),
            "notes": " ".join(sidecar.get("Notes", ())),
        }
        for scan, sidecar in found.items()
    ]


def scan_table(qc_folders: Mapping[str, Path], out: Path, sidecars: Mapping[str, Path] | None = None) -> None:
    """Write `scan_rows` as a table: a cohort's qc.tsv, or an application's scans.tsv."""
    write_table(out, scan_rows(qc_folders, sidecars))
