"""A linear model of a cohort's tract profiles, from files to files."""

from pathlib import Path
from typing import Any

import numpy as np

from kqfold.errors import InputError
from kqfold.outputs import REPORT, OutputFolder
from kqfold.provenance import read_json, write_sidecar
from kqfold.report.page import write_page
from kqfold.report.statistics import findings, statistics_section
from kqfold.stages.scan_tables import SET_ASIDE
from kqfold.statistics.analyse import compare_groups, compare_patient
from kqfold.statistics.confounds import CONFOUNDS, by_group
from kqfold.statistics.design import GROUP_COLUMNS
from kqfold.statistics.profiles import read_profiles
from kqfold.statistics.sample import draw_sample
from kqfold.statistics.settings import Analysis
from kqfold.tables import read_table, some, write_table

FILES = ("nodes.tsv", "tracts.tsv", "stats.json", REPORT)
_PRINTED = 12  # findings; the report has all


def stats(
    profiles: Path | str, out: Path | str, analysis: Analysis, subjects: Path | str | None = None
) -> tuple[str, ...]:
    """Write the results for tracts and nodes, a sidecar and a report into `out`, and return lines for the user.

    `profiles` is a cohort's profiles.tsv or AFQ's nodes.csv, and `subjects` a table with the formula's other columns.
    """
    profiles, subjects = Path(profiles), Path(subjects) if subjects else None
    inputs = [profiles, *filter(None, [subjects])]
    output = OutputFolder(Path(out), FILES, inputs)
    table = read_profiles(profiles, analysis.measure, [*analysis.predictors, *GROUP_COLUMNS, *CONFOUNDS])
    sample = draw_sample(table, subjects, analysis)
    outcome = (compare_patient if analysis.patient else compare_groups)(table, sample, analysis)
    if not any(np.isfinite(row["p"]) for row in outcome.nodes):
        raise InputError(f"{profiles}: at no node does {analysis.measure} vary among enough people to fit the model.")
    groups, warnings = by_group(outcome.sample.people, outcome.groups, analysis.predictors)
    notes = [*outcome.notes, *sample.notes, *_set_aside(profiles), *_gaps(outcome.sample.values, table.edges)]
    found = findings(outcome)
    with output.writing() as scratch:
        write_table(scratch / "tracts.tsv", outcome.tracts, missing="")
        write_table(scratch / "nodes.tsv", outcome.nodes, missing="")
        section = statistics_section(outcome, table, analysis, groups, warnings, notes, _origin(profiles))
        write_page(scratch / REPORT, f"kqfold stats: {analysis.formula}", [section])
        entries = {"People": [row["subject"] for row in outcome.sample.people], "Levels": outcome.design.levels}
        write_sidecar(
            scratch / "stats.json", inputs, analysis, **entries, Warnings=warnings, Notes=notes, Findings=found
        )
    more = [f"The report has {len(found) - _PRINTED} more findings."] * (len(found) > _PRINTED)
    said = [*found[:_PRINTED], *more] or ["Nothing has a corrected p under 0.05."]
    return (*(f"Warning: {warning}" for warning in warnings), *notes, *said)


def cohort_stats(profiles: Path, subjects: Path | None, analysis: Analysis, page: Path) -> list[Path]:
    """The workflow's `stats`, beside its `page`."""
    print(*stats(profiles, page.parent, analysis, subjects), sep="\n")
    return sorted(page.parent.iterdir())


def _gaps(values: np.ndarray, edges: np.ndarray) -> list[str]:
    if not (missing := np.isnan(values)).any():
        return []
    whole = np.logical_and.reduceat(missing, edges[:-1], axis=1)
    return [
        f"{missing.sum():,} of {missing.size:,} node values are missing ({missing.mean():.1%}), and "
        f"{whole.any(axis=1).sum()} people lack a whole tract. Each node is fitted on those who have it."
    ]


def _set_aside(profiles: Path) -> list[str]:
    """The table of means beside a cohort's profiles lists the scans that have none."""
    if profiles.name != "profiles.tsv" or not (means := profiles.with_name("tracts.tsv")).is_file():
        return []
    scans = dict.fromkeys(row.get("scan") for row in read_table(means) if row.get("status") == SET_ASIDE)
    return [f"{len(scans)} scans were set aside, and have no profiles: {some(scans, 6)}."] * bool(scans)


def _origin(profiles: Path) -> dict[str, Any]:
    """The sidecar of one of the scans whose results lie beside a cohort's profiles, if any do."""
    paths = (path for kind in ("bundles", "tensors") for path in profiles.parent.glob(f"sub-*/**/sub-*_{kind}.json"))
    sidecar: dict[str, Any] = next((each for each in map(read_json, paths) if "Atlas" in each), {})
    settings = sidecar.get("Settings", {})
    return sidecar | {"Simulated": settings.get("tracking", settings.get("atlas", {})).get("stand_in")}
