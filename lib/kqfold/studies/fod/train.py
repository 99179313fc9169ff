"""Train one method of an FOD study."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kqfold.errors import about
from kqfold.methods.fod import suitability
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import MethodSettings
from kqfold.physics.responses import Responses
from kqfold.studies.fod.batches import VALIDATION_PATCHES, Batches, Example
from kqfold.studies.people import People
from kqfold.studies.train import TrainingData, train_and_save


def train_fod(
    settings: MethodSettings,
    training: Sequence[Example],
    validation: Sequence[Example],
    patches: int,
    fixed: bool,
    responses: Path | None,
    simulated: bool,
    device: str,
    checkpoint: tuple[Path, str],
    out: Path,
    people: People | None = None,
) -> None:
    """Write a model folder, with the group's responses if it used them. A classical method's has no weights."""
    shape = FodMethod.find(settings.method).shape_for(ShortScan.read(training[0][0]))
    method = FodMethod.build(settings, device, **shape)
    # A few scans say what the cohort is like, and opening all would hold too many files.
    trained_on = suitability.describe([ShortScan.read(short) for short, _ in training[:15]])
    method.facts["trained_on"] = trained_on | {"scans": len(training), "simulated": simulated}

    def training_data() -> TrainingData:
        for short, _ in (*training, *validation):
            with about(short):
                method.check(ShortScan.read(short))
        batches = Batches(method, training, patches, fixed)
        if not settings.start:
            method.calibrate(batches(np.random.default_rng(0)))
        held_out = Batches(method, validation, 1 if fixed else VALIDATION_PATCHES, fixed)
        return TrainingData(batches, batches.steps, held_out if validation else None)

    train_and_save(method, training_data, people, checkpoint, out)
    if responses:
        Responses.read(responses).write(out)
