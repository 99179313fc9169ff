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
from kqfold.tasks.fod.batches import VALIDATION_PATCHES, Batches, Example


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
) -> None:
    """Write a model folder, with the group's responses if it used them. A classical method's has no weights.

    `checkpoint` is a file, and a key that changes whenever the data, settings or code do.
    """
    method = FodMethod.build(settings, device)
    # A few scans say what the cohort is like, and opening all would hold too many files.
    trained_on = suitability.describe([ShortScan.read(short) for short, _ in training[:15]])
    method.facts["trained_on"] = trained_on | {"scans": len(training), "simulated": simulated}
    history = []
    if method.network is not None:
        from kqfold.training.checkpoint import Checkpoint
        from kqfold.training.loop import fit

        for short, _ in (*training, *validation):
            with about(short):
                method.check(ShortScan.read(short))
        batches = Batches(method, training, patches, fixed)
        held_out = Batches(method, validation, 1 if fixed else VALIDATION_PATCHES, fixed)
        same_each_time = (lambda: held_out(np.random.default_rng(0))) if validation else None
        history = fit(
            method.network,
            method.recipe,
            batches,
            batches.steps,
            same_each_time,
            Checkpoint(*checkpoint),
            settings.name,
        )
        method.facts["recipe"] = method.recipe
    if responses:
        Responses.read(responses).write(out)
    method.save(out, history=history)
    checkpoint[0].unlink(missing_ok=True)
