"""An FOD study's scores and its section of the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.files import write_text
from kqfold.provenance import read_json, sidecar_of
from kqfold.report import fod as figures
from kqfold.report.page import render
from kqfold.tasks.fod.settings import FodStudy
from kqfold.tasks.scores import POOLED, write_metrics
from kqfold.training.model import read_description

Run = tuple[str, str]  # a sampling and a method
DENOISED = (
    "The scans were denoised whole, which carries unmeasured volumes into the short scans. "
    "All scores here are better than a short acquisition would give."
)
HEADINGS = {
    "angular_error": "angular error,\xa0\N{DEGREE SIGN}",
    "crossing": "crossing,\xa0\N{DEGREE SIGN}",
    "bnmse": "bNMSE",
    "acc": "ACC",
    "count": "peak count",
    "density_error": "density error",
}


def summarise_fod(
    name: str,
    study: FodStudy,
    simulated: tuple[bool, bool],
    denoised: bool,
    sizes: Mapping[str, int],
    models: Mapping[Run, Path],
    images: Mapping[Run, Mapping[str, Path]],
    shown: tuple[str, Path, Mapping[str, Path]],
    slabs: Mapping[str, Path],
    metrics: Path,
    section: Path,
) -> None:
    """`simulated` is said of the training and of the test scans, and `images` and `slabs` are by scan.

    `shown` is the test scan whose glyphs are drawn: its name, its target, and its short scan for each sampling.
    """
    rows: list[dict[str, Any]] = []
    tables: dict[str, list[dict[str, Any]]] = {condition: [] for condition in study.conditions}
    descriptions = {run: read_description(folder) for run, folder in models.items()}
    labels = {run: _label(description) for run, description in descriptions.items()}
    notes = {DENOISED} if denoised else set()
    for run, description in descriptions.items():
        sidecars = {scan: read_json(sidecar_of(image)) for scan, image in images[run].items()}
        notes.update(note for sidecar in sidecars.values() for note in sidecar["Notes"])
        scores = _scores(sidecars)
        costs = {
            "weights": description["weights"],
            "training_seconds": sum(epoch["seconds"] for epoch in description["facts"]["history"]),
            "seconds_per_slice": np.mean([sidecar["SecondsPerSlice"] for sidecar in sidecars.values()]),
            "rate": np.mean([sidecar["Rate"] for sidecar in sidecars.values()]),
        }
        rows += [
            {"condition": run[0], "method": run[1], "subject": scan, "metric": metric, "value": value}
            for scan, values in (scores | {POOLED: scores[POOLED] | costs}).items()
            for metric, value in values.items()
        ]
        cells = {heading: _cell(scores, metric) for metric, heading in HEADINGS.items()}
        spent = {"weights": costs["weights"], "training, s": round(costs["training_seconds"])}
        tables[run[0]].append({"method": labels[run], **cells, **spent})
    write_metrics(metrics, name, simulated[1], rows)

    scan, target, shorts = shown
    conditions = []
    for condition, table in tables.items():
        runs = [run for run in models if run[0] == condition]
        histories = {labels[run]: descriptions[run]["facts"]["history"] for run in runs}
        conditions.append(
            {
                "name": condition,
                "table": table,
                "glyphs": figures.glyphs(target, shorts[condition], {labels[run]: images[run][scan] for run in runs}),
                "curves": figures.curves(histories),
                **figures.sampling(shorts[condition]),
            }
        )
    values = {"simulated": simulated, "sizes": sizes, "conditions": conditions, "shown": scan, "notes": sorted(notes)}
    write_text(section, render("fod.html", name=name, study=study, overlays=figures.overlays(slabs), **values))


def _label(description: Mapping[str, Any]) -> str:
    settings = description["architecture"]
    return description["label"] + (f" ({settings['name']})" if settings["name"] != settings["method"] else "")


def _scores(sidecars: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """By scan, then pooled over the voxels of all scans."""
    names = list(next(iter(sidecars.values()))["Scores"])
    totals = np.array([[sidecar["Scores"][name] for name in names] for sidecar in sidecars.values()], float)
    totals = np.concatenate([totals, totals.sum(0, keepdims=True)])
    with np.errstate(invalid="ignore"):
        ratios = totals[..., 0] / totals[..., 1]
    counts = {"voxels": names.index("acc"), "angular_error_voxels": names.index("angular_error")}
    return {
        scan: dict(zip(names, values.tolist(), strict=True)) | {key: int(sums[at, 1]) for key, at in counts.items()}
        for scan, values, sums in zip([*sidecars, POOLED], ratios, totals, strict=True)
    }


def _cell(scores: Mapping[str, Mapping[str, float]], metric: str) -> str:
    """The pooled score, and its standard deviation over scans."""
    digits = 2 if metric in ("angular_error", "crossing") else 3
    each = [values[metric] for scan, values in scores.items() if scan != POOLED and np.isfinite(values[metric])]
    if not each:
        return "\N{EN DASH}"
    spread = f"\xa0\N{PLUS-MINUS SIGN}\xa0{np.std(each, ddof=1):.{digits}f}" if len(each) > 1 else ""
    return f"{scores[POOLED][metric]:.{digits}f}{spread}"
