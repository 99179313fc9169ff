"""The tables and the page that sum up a run."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from markupsafe import Markup

from kqfold.files import write_text
from kqfold.provenance import read_json, write_json
from kqfold.report.page import render, write_page
from kqfold.stages.surveyed import SURVEY
from kqfold.tables import write_table
from kqfold.tasks.scores import COLUMNS


def scan_rows(sidecars: Mapping[str, Path], key: str) -> list[dict[str, Any]]:
    """A row for each scan: what its sidecar, or its survey, has under `key`, and its notes."""
    found = {scan: read_json(path / SURVEY if path.is_dir() else path) for scan, path in sidecars.items()}
    columns = dict.fromkeys(column for sidecar in found.values() for column in sidecar.get(key, {}))
    return [
        {"scan": scan, **columns, **sidecar.get(key, {}), "notes": " ".join(sidecar.get("Notes", ()))}
        for scan, sidecar in found.items()
    ]


def scan_table(sidecars: Mapping[str, Path], key: str, out: Path) -> None:
    write_table(out, scan_rows(sidecars, key))


def report(
    studies: Sequence[tuple[Path, Path]],
    cohorts: Sequence[Mapping[str, Any]],
    applications: Mapping[str, Mapping[str, Path]],
    datasets: Sequence[str],
    metrics: Path,
    page: Path,
) -> None:
    """Join each study's (metrics, section), and mark `datasets` as BIDS derivatives.

    A cohort has its name, whether it is simulated, notes and surveys. An application has its scans' sidecars.
    """
    bodies = [table.read_text(encoding="utf-8").partition("\n")[2] for table, _ in studies]
    write_text(metrics, "\t".join(COLUMNS) + "\n" + "".join(bodies))
    made_by = {"Name": "kqfold", "Version": version("kqfold")}
    for folder in map(Path, datasets):
        description = {"Name": folder.name, "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
        write_json(folder / "dataset_description.json", description | {"GeneratedBy": [made_by]})
    overview = render(
        "overview.html",
        cohorts=[{**cohort, "rows": scan_rows(cohort["surveys"], "Quality")} for cohort in cohorts],
        applications={name: scan_rows(sidecars, "Summary") for name, sidecars in applications.items()},
        version=made_by["Version"],
    )
    sections = [Markup(section.read_text(encoding="utf-8")) for _, section in studies]
    write_page(page, "kqfold report", [*sections, overview])
