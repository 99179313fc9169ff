"""An upsample study's scores and its section of the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.files import write_text
from kqfold.provenance import read_json
from kqfold.report.page import render
from kqfold.studies.comparison import DENOISED, Comparison
from kqfold.studies.scores import POOLED, write_metrics
from kqfold.studies.upsample import report as figures
from kqfold.studies.upsample.evaluate import PICTURES, SAMPLE, SCORES
from kqfold.studies.upsample.settings import UpsampleStudy

Results = Mapping[str, Mapping[str, Path]]  # by run, then by scan: what `evaluate_upsampler` wrote
RANK_BY = ("signal_mae", "acc", "odi_error")


def summarise_upsample(
    name: str,
    study: UpsampleStudy,
    simulated: Mapping[str, bool],
    denoised: bool,
    sizes: Mapping[str, int],
    models: Mapping[str, Path],
    results: Mapping[str, Results],
    metrics: Path,
    section: Path,
) -> None:
    """Gather every method's scores into the study's metrics.tsv, and render its section of the report.

    `simulated` and `results` are by cohort, and `models` by run. `sizes` counts the scans in train, validation and
    test. Rows of the `also_test` cohorts have the cohort in their condition.
    """
    comparison = Comparison(study, models)
    labels = comparison.labels
    rows: list[dict[str, Any]] = []
    cohorts = []
    for cohort, folders in results.items():
        found = {run: {scan: read_json(path / SCORES) for scan, path in folders[run].items()} for run in models}
        tables = {}
        findings: dict[str, tuple[int, int, str]] = {}  # of each mode's shortest scan
        for sampling in study.samplings:
            condition = f"{cohort}/{sampling.name}" if cohort in study.also_test else sampling.name
            shared = {"data": "simulated" if simulated[cohort] else "real", "condition": condition}
            own = [
                shared | {"method": run, "subject": scan, "metric": metric, "value": value}
                for run, scans in found.items()
                for metric, values in _by_metric(scans, sampling.name).items()
                for scan, value in (values | {POOLED: float(np.mean([*values.values()]))}).items()
            ]
            if own:
                heading = f"{sampling.mode.capitalize()}, from {sampling.directions} directions at b={sampling.shell}"
                tables[heading] = comparison.table(own, condition, RANK_BY, SAMPLE)
                if finding := comparison.finding(own, condition, RANK_BY):
                    candidate = sampling.directions, sampling.shell, finding
                    findings[sampling.mode] = min(candidate, findings.get(sampling.mode, candidate))
            rows += own
        scans = list(next(iter(folders.values())))
        notes = {f"{labels[key]}: {note}" for key in labels for each in found[key].values() for note in each["Notes"]}
        pictures = {label: folders[key][scans[0]] / PICTURES for key, label in labels.items()}
        cohorts.append(
            {
                "name": cohort,
                "simulated": simulated[cohort],
                "scans": len(scans),
                "tables": tables,
                "findings": findings,
                "shown": scans[0],
                "images": figures.prediction_figure(pictures, study.samplings),
                "notes": sorted(notes),
            }
        )

    rows += comparison.cost_rows(study.conditions[0])
    write_metrics(metrics, name, simulated[study.test_cohort or study.cohort], rows)
    trained = {labels[key]: models[key] for key, runs in comparison.methods.items() if runs[0].weights}
    values = {
        "simulated": simulated[study.cohort],
        "warning": DENOISED if denoised else None,
        "unranked": comparison.unranked,
        "curves": comparison.curves(),
        "kernels": figures.kernel_figures(trained),
    }
    write_text(section, render("upsample/report.html", name=name, study=study, sizes=sizes, cohorts=cohorts, **values))


def _by_metric(scans: Mapping[str, Any], sampling: str) -> dict[str, dict[str, float]]:
    scores: dict[str, dict[str, float]] = {}
    for scan, sidecar in scans.items():
        for metric, value in sidecar["Scores"].get(sampling, {}).items():
            scores.setdefault(metric, {})[scan] = np.nan if value is None else value
    return scores
