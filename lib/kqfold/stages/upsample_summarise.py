"""An upsample study's scores and its section of the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.files import write_text
from kqfold.methods.upsample.base import Upsampler
from kqfold.provenance import read_json
from kqfold.report import upsample as figures
from kqfold.report.fod import curves
from kqfold.report.page import render
from kqfold.stages.summarise_fod import DENOISED
from kqfold.stages.upsample_evaluate import PICTURES, SCORES
from kqfold.tasks.scores import POOLED, write_metrics
from kqfold.tasks.upsample.settings import UpsampleStudy

Results = Mapping[str, Mapping[str, Path]]  # by method, then by scan: what `evaluate_upsampler` wrote
COLUMNS = {  # heading and decimals
    "signal_mae": ("signal MAE, % of b=0", 2),
    "psnr": ("PSNR, dB", 2),
    "acc": ("FOD ACC", 3),
    "afd_error": ("AFD error", 3),
    "odi_error": ("ODI error", 3),
}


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
    """`simulated` and `results` are by cohort. Rows of the `also_test` cohorts have the cohort in their condition."""
    methods = {key: Upsampler.load(folder) for key, folder in models.items()}
    labels = {key: m.label + (f" ({key})" if key != m.settings.method else "") for key, m in methods.items()}
    rows: list[dict[str, Any]] = []
    cohorts = []
    for cohort, folders in results.items():
        found = {key: {scan: read_json(path / SCORES) for scan, path in folders[key].items()} for key in methods}
        tables: dict[str, list[dict[str, Any]]] = {}
        for sampling in study.samplings:
            condition = f"{cohort}/{sampling.name}" if cohort in study.also_test else sampling.name
            shared = {"data": "simulated" if simulated[cohort] else "real", "condition": condition}
            for key, scans in found.items():
                if not (scores := _by_metric(scans, sampling.name)):
                    continue
                rows += [
                    shared | {"method": key, "subject": scan, "metric": metric, "value": value}
                    for metric, values in scores.items()
                    for scan, value in (values | {POOLED: float(np.mean([*values.values()]))}).items()
                ]
                shown = [metric for metric in COLUMNS if metric != "odi_error" or study.scoring.noddi]
                cells = {COLUMNS[metric][0]: _cell(scores.get(metric, {}), COLUMNS[metric][1]) for metric in shown}
                tables.setdefault(f"{sampling.mode.capitalize()}, from b={sampling.shell}", []).append(
                    {"directions": sampling.directions, "method": labels[key], **cells}
                )
        scan = next(iter(folders[next(iter(methods))]))
        pictures = {labels[key]: folders[key][scan] / PICTURES for key, method in methods.items() if method.predicts}
        notes = {f"{labels[key]}: {note}" for key in found for each in found[key].values() for note in each["Notes"]}
        cohorts.append(
            {
                "name": cohort,
                "simulated": simulated[cohort],
                "scans": len(folders[next(iter(methods))]),
                "tables": tables,
                "shown": scan,
                "images": figures.images(pictures, study.samplings),
                "notes": sorted(notes),
            }
        )

    histories = {labels[key]: method.facts["history"] for key, method in methods.items()}
    costs = {
        key: {"weights": method.weight_count, "training_seconds": sum(e["seconds"] for e in method.facts["history"])}
        for key, method in methods.items()
        if method.weight_count
    }
    rows += [
        {"condition": study.conditions[0], "method": key, "subject": POOLED, "metric": metric, "value": value}
        for key, values in costs.items()
        for metric, value in values.items()
    ]
    write_metrics(metrics, name, simulated[study.test_cohort or study.cohort], rows)
    values = {
        "simulated": simulated[study.cohort],
        "warning": DENOISED if denoised else None,
        "costs": [
            {"method": labels[key], "weights": cost["weights"], "training, s": round(cost["training_seconds"])}
            for key, cost in costs.items()
        ],
        "curves": curves(histories),
        "kernels": figures.kernels({labels[key]: method for key, method in methods.items()}),
    }
    write_text(section, render("upsample.html", name=name, study=study, sizes=sizes, cohorts=cohorts, **values))


def _by_metric(scans: Mapping[str, Any], sampling: str) -> dict[str, dict[str, float]]:
    scores: dict[str, dict[str, float]] = {}
    for scan, sidecar in scans.items():
        for metric, value in sidecar["Scores"].get(sampling, {}).items():
            scores.setdefault(metric, {})[scan] = np.nan if value is None else value
    return scores


def _cell(scores: Mapping[str, float], digits: int) -> str:
    """The mean over scans, and their standard deviation."""
    if not (values := list(scores.values())):
        return "\N{EN DASH}"
    spread = f" \N{PLUS-MINUS SIGN} {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"
