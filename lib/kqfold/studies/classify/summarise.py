"""A classification study's tables and its section of the report."""

from collections.abc import Mapping
from pathlib import Path

from kqfold.files import write_text
from kqfold.report.tracts import tracts_section
from kqfold.studies.classify.evaluate import Results
from kqfold.studies.classify.report import classify_section
from kqfold.studies.classify.settings import ClassifyStudy
from kqfold.studies.comparison import Comparison
from kqfold.studies.scores import write_metrics
from kqfold.tables import write_table

OVERLAYS = 2  # of the worst registrations


def summarise_classify(
    name: str,
    study: ClassifyStudy,
    simulated: tuple[bool, bool],
    dataset: Path,
    outcomes: Mapping[str, Path],
    models: Mapping[str, Path],
    tracts: Mapping[str, Path],
    metrics: Path,
    drivers: Path,
    section: Path,
) -> None:
    """`simulated` is said of the study's cohort and of its test cohort. `tracts` are the scans' folders, by name."""
    results, comparison = Results.read(study, dataset, outcomes), Comparison(study, models)
    rows = [*results.rows(), *comparison.cost_rows(study.splits[0])]
    origin = {"data": "simulated" if simulated[1] else "real"}
    write_metrics(
        metrics, name, simulated[0], (row | origin if row["condition"] == "external" else row for row in rows)
    )
    write_table(drivers, results.by_method().driver_rows(), ("method", "tract", "position", "share"))
    extraction = tracts_section(tracts, f"{name}: tracts", OVERLAYS) if tracts else None
    write_text(section, classify_section(name, results, comparison, rows, simulated, extraction))
