"""Complete the short scans of one test scan with one model, and score them."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.errors import about
from kqfold.files import whole_folder
from kqfold.methods.upsample.base import Upsampler
from kqfold.provenance import write_sidecar
from kqfold.tasks.upsample.protocol import Sampling, Scoring
from kqfold.tasks.upsample.scores import Judge, middle_slices
from kqfold.tasks.upsample.store import Stored

SCORES, PICTURES = "scores.json", "pictures.npz"


def evaluate_upsampler(
    model: Path, stored: Path, samplings: Sequence[Sampling], scoring: Scoring, device: str, out: Path
) -> None:
    """Write SCORES by sampling, and PICTURES: (3, X, Y) of a left-out volume, its prediction, and the mean error.

    Pictures are of the middle slice, in per cent of the mean b=0. A single-shell scan has no multi-shell scores.
    """
    method, source = Upsampler.load(model, device), Stored.read(stored)
    scan, table = source.scan(), source.gradients
    with about(stored):
        judge = Judge(replace(scan, signal=source.truth()), scoring)
    scored, shown = scan.within(judge.region), middle_slices(judge.region, 1)
    scores, notes = {}, []
    pictures: dict[str, Any] = {}
    for sampling in samplings:
        if sampling.mode == "multi-shell" and len(table.shells) == 2:
            continue
        measured, wanted = sampling.split(table)
        # The method is given these volumes and nothing else of the scan but its mask.
        short, targets = scan.select(measured), table.select(wanted)
        notes += method.check(short, targets)
        start = time.perf_counter()
        predicted = method.predict(short, targets, judge.region) if method.predicts else None
        spent = {"prediction_seconds": time.perf_counter() - start}
        scores[sampling.name] = judge.scores(measured, wanted, scored.signal[:, measured], predicted) | spent
        if predicted is not None:
            truth, guess = judge.truth[shown[judge.region]][:, wanted], predicted[shown[judge.region]]
            volume = targets.shell.argmax()
            picture = np.zeros((3, *shown.shape[:2]), np.float32)
            picture[:, shown.any(axis=2)] = truth[:, volume], guess[:, volume], np.abs(guess - truth).mean(axis=1)
            pictures[sampling.name] = 100 * picture / judge.truth[:, table.b0].mean()
    with whole_folder(out) as scratch:
        np.savez_compressed(scratch / PICTURES, **pictures)
        write_sidecar(scratch / SCORES, [model, stored], scoring, Scores=scores, Notes=list(dict.fromkeys(notes)))
