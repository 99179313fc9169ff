"""Give one model the short scans of one test scan, and score what it makes of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.clock import Stopwatch
from kqfold.data.gradients import Gradients
from kqfold.errors import about
from kqfold.files import atomic_folder
from kqfold.methods.upsample.base import Upsampler
from kqfold.provenance import write_sidecar
from kqfold.studies.upsample.dataset import StoredScan
from kqfold.studies.upsample.protocol import DirectionSubset, Scoring
from kqfold.studies.upsample.scores import Scorer, middle_slices

SCORES, PICTURES = "scores.json", "pictures.npz"
SAMPLE, SAMPLE_VOXELS = "thousand voxels", 1000  # what prediction is timed by


def evaluate_upsampler(
    model: Path,
    stored: Path,
    samplings: Sequence[DirectionSubset],
    scoring: Scoring,
    device: str,
    out: Path,
    extra: Path | None = None,
) -> None:
    """Write SCORES by sampling, and PICTURES of those that the method predicts the signal of.

    A single-shell scan has no multi-shell scores, and a method that gives no signal has no others.
    """
    method, source = Upsampler.load(model, device), StoredScan.read(stored, extra)
    scan, table = source.scan(method.structural), source.gradients
    masks = {sampling.shell: source.mask(sampling.shell) for sampling in samplings}
    with about(stored):
        scorer = Scorer(replace(source.scan(), signal=source.truth()), scoring, np.all([*masks.values()], axis=0))
    region, estimates = scorer.region, method.gives in ("fods", "noddi")
    scores, notes = {}, []
    pictures: dict[str, Any] = {}
    for sampling in samplings:
        if len(table.shells) == 2 if sampling.mode == "multi-shell" else estimates:
            continue
        measured, wanted = sampling.split(table)
        # The method is given these volumes, their mask, and any T1 and T2 images that it reads.
        short, targets = scan.select(measured).within(masks[sampling.shell]), table.select(wanted)
        notes += method.check(short, targets)
        watch, predicted = Stopwatch(), None
        if method.gives != "nothing":
            predicted = method.estimate(short, region) if estimates else method.predict(short, targets, region)
        times = {"prediction_seconds": watch.read()[0]}
        if predicted is not None:
            times |= watch.per_sample(len(predicted) / SAMPLE_VOXELS)
            if estimates:
                scores[sampling.name] = scorer.estimate_scores(method.gives, predicted) | times
                continue
            pictures[sampling.name] = _picture(scorer, predicted, wanted, targets)
        scores[sampling.name] = scorer.scores(measured, wanted, short.within(region).signal, predicted) | times
    with atomic_folder(out) as scratch:
        np.savez_compressed(scratch / PICTURES, **pictures)
        write_sidecar(scratch / SCORES, [model, stored], scoring, Scores=scores, Notes=list(dict.fromkeys(notes)))


def _picture(scorer: Scorer, predicted: np.ndarray, wanted: np.ndarray, targets: Gradients) -> np.ndarray:
    """(3, X, Y) of the middle slice, in per cent of the mean b=0: a left-out volume, its prediction, the mean error."""
    shown = middle_slices(scorer.region, 1)
    truth, estimate = scorer.truth[shown[scorer.region]][:, wanted], predicted[shown[scorer.region]]
    volume = targets.shell.argmax()
    picture = np.zeros((3, *shown.shape[:2]), np.float32)
    picture[:, shown.any(axis=2)] = truth[:, volume], estimate[:, volume], np.abs(estimate - truth).mean(axis=1)
    return 100 * picture / scorer.truth[:, scorer.table.b0].mean()
