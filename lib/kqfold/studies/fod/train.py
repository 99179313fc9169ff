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
from kqfold.studies.fod.batches import Batches, Example
from kqfold.studies.people import People
from kqfold.studies.train import TrainingData, train_and_save

VALIDATION_PATCHES = 6  # from each validation scan
DESCRIBED_SCANS = 15  # enough to say what the cohort is like; opening all would hold too many files


def train_fod(
    settings: MethodSettings,
    training: Sequence[Example],
    validation: Sequence[Example],
    patches: int,
    patch_only: bool,
    responses: Path | None,
    simulated: bool,
    device: str,
    checkpoint: tuple[Path, str],
    out: Path,
    people: People | None = None,
    tested: Sequence[Example] = (),
) -> None:
    """Train a method, and write its model folder. A classical method's folder has no weights.

    Args:
        settings: The method, as the config gives it.
        training: The folders of each training scan's short scan and target.
        validation: The same of the scans that choose the best epoch; it may be empty.
        patches: How many to draw from each training scan in an epoch.
        patch_only: Use only the region's central patch.
        responses: The group's responses, if the study used them. They are copied into the model folder.
        simulated: Whether the scans are, which the model records.
        device: cpu or cuda.
        checkpoint: The file to resume from, and a key of the job that it must match.
        out: The model folder.
        people: The training and validation subjects.
        tested: In a study that trains nothing and has no training scans, one that shows the protocol to serve.
    """
    described = [ShortScan.read(short) for short, _ in (training or tested)[:DESCRIBED_SCANS]]
    sizes = FodMethod.find(settings.method).shape_for(described[0])
    method = FodMethod.build(settings, device, **sizes)
    trained_on = suitability.describe(described)
    method.facts["trained_on"] = trained_on | {"scans": len(training), "simulated": simulated}

    def training_data() -> TrainingData:
        for short, _ in (*training, *validation):
            with about(short):
                method.check(ShortScan.read(short))
        batches = Batches(method, training, patches, patch_only)
        if not settings.start:
            method.calibrate(batches(np.random.default_rng(0)))
        held_out = Batches(method, validation, 1 if patch_only else VALIDATION_PATCHES, patch_only)
        return TrainingData(batches, batches.steps, held_out if validation else None)

    train_and_save(method, training_data, people, checkpoint, out)
    if responses:
        Responses.read(responses).write(out)
