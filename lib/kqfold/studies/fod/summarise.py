"""An FOD study's scores and its section of the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.files import write_text
from kqfold.provenance import read_json, sidecar_of
from kqfold.report.page import render
from kqfold.studies.comparison import DENOISED, Comparison
from kqfold.studies.fod import report as figures
from kqfold.studies.fod.settings import FodStudy
from kqfold.studies.scores import POOLED, metric_rows, write_metrics

RANK_BY = ("angular_error", "bnmse")  # the two scores of the MVVS paper (Bouza et al., IPMI 2021)


def summarise_fod(
    name: str,
    study: FodStudy,
    simulated: tuple[bool, bool],
    denoised: bool,
    sizes: Mapping[str, int],
    models: Mapping[str, Mapping[str, Path]],
    images: Mapping[str, Mapping[str, Mapping[str, Path]]],
    example: tuple[str, Path, Mapping[str, Path]],
    slabs: Mapping[str, Path],
    metrics: Path,
    section: Path,
) -> None:
    """Gather every method's scores into the study's metrics.tsv, and render its section of the report.

    Args:
        name: The study's name in the config.
        study: Its settings.
        simulated: Whether the training scans are, and whether the test scans are.
        denoised: Whether the full scans were denoised, which flatters the scores and so draws a note.
        sizes: The number of scans in train, validation and test.
        models: Model folders by sampling, then by run. A run is a method with one seed.
        images: What `evaluate_fod` wrote, by sampling, run and scan.
        example: The test scan whose FODs are drawn: its name, its target, and its short scan for each sampling.
        slabs: Every scan's slab, by name.
        metrics: The table to write.
        section: The HTML to write.
    """
    rows: list[dict[str, object]] = []
    notes = {DENOISED} if denoised else set()
    conditions = []
    shown, target, shorts = example
    for condition, runs in images.items():  # a condition, in metrics.tsv, is a sampling's name
        comparison = Comparison(study, models[condition])
        for run, scans in runs.items():
            sidecars = {scan: read_json(sidecar_of(image)) for scan, image in scans.items()}
            notes.update(note for sidecar in sidecars.values() for note in sidecar["Notes"])
            scores = _pooled_scores(sidecars)
            costs = [sidecar["Times"] | {"rate": sidecar["Rate"]} for sidecar in sidecars.values()]
            scores[POOLED] |= {key: np.mean([each[key] for each in costs]) for key in costs[0]}
            rows += [row for scan, values in scores.items() for row in metric_rows(condition, run, scan, values)]
        rows += comparison.cost_rows(condition)
        estimates = {label: runs[run][shown] for run, label in comparison.labels.items()}
        conditions.append(
            {
                "name": condition,
                "table": comparison.table(rows, condition, RANK_BY, "slice"),
                "finding": comparison.finding(rows, condition, ["bnmse"]),
                "unranked": comparison.unranked,
                "glyphs": figures.glyph_figure(target, shorts[condition], estimates),
                "curves": comparison.curves(),
                **figures.sampling_figure(shorts[condition]),
            }
        )
    write_metrics(metrics, name, simulated[1], rows)
    heading = {"name": name, "study": study, "simulated": simulated, "sizes": sizes, "notes": sorted(notes)}
    overlays = figures.patch_overlays(slabs)
    write_text(section, render("fod/report.html", **heading, conditions=conditions, shown=shown, overlays=overlays))


def _pooled_scores(sidecars: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Each scan's scores, and under POOLED those of all their voxels together, from numerators and denominators."""
    names = list(next(iter(sidecars.values()))["Scores"])
    totals = np.array([[sidecar["Scores"][name] for name in names] for sidecar in sidecars.values()], float)
    totals = np.concatenate([totals, totals.sum(0, keepdims=True)])  # (scans + 1, scores, 2)
    with np.errstate(invalid="ignore"):
        ratios = totals[..., 0] / totals[..., 1]
    counts = {"voxels": names.index("acc"), "angular_error_voxels": names.index("angular_error")}
    return {
        scan: dict(zip(names, values.tolist(), strict=True)) | {key: int(sums[at, 1]) for key, at in counts.items()}
        for scan, values, sums in zip([*sidecars, POOLED], ratios, totals, strict=True)
    }
