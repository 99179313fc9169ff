"""Train one method of an upsample study."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kqfold.methods.registry import MethodSettings
from kqfold.methods.upsample.base import Upsampler
from kqfold.stages.train import Lessons, train_and_save
from kqfold.tasks.people import People
from kqfold.tasks.upsample.protocol import Protocol
from kqfold.tasks.upsample.store import Stored

VALIDATION_STEPS = 40


def train_upsampler(
    settings: MethodSettings,
    protocol: Protocol,
    training: Sequence[Path],
    validation: Sequence[Path],
    simulated: bool,
    device: str,
    checkpoint: tuple[Path, str],
    out: Path,
    extras: Mapping[str, Path] | None = None,
    people: People | None = None,
) -> None:
    """Write a model folder from stored scans. `extras` are what `store_extra` wrote, by the stored scan's folder."""
    method = Upsampler.build(settings, device)

    def lessons() -> Lessons:
        from kqfold.methods.upsample.estimator import Estimator
        from kqfold.methods.upsample.learned import LearnedUpsampler
        from kqfold.tasks.upsample.estimates import Estimates
        from kqfold.tasks.upsample.examples import Examples, experience_of

        assert isinstance(method, LearnedUpsampler), "an upsampler with a network subclasses LearnedUpsampler"
        parts = [[Stored.read(path, (extras or {}).get(str(path))) for path in part] for part in (training, validation)]
        # Weights that stay as they are have seen only what they had, and scale intensities as they did.
        kept = LearnedUpsampler.load(settings.start).experience if settings.start and settings.epochs == 0 else None
        method.facts["experience"] = kept or experience_of(parts[0], protocol)
        examples, held_out = (
            Estimates(method, scans) if isinstance(method, Estimator) else Examples(method, scans, protocol)
            for scans in parts
        )
        batches = partial(examples.batches, steps=protocol.steps)
        if isinstance(method, Estimator) and not settings.start:
            method.calibrate(batches(np.random.default_rng(0)))
        checks = partial(held_out.batches, steps=min(protocol.steps, VALIDATION_STEPS))
        return Lessons(batches, protocol.steps, checks if validation else None)

    trained_on = {"scans": len(training), "simulated": simulated, "protocol": protocol}
    train_and_save(method, lessons, people, checkpoint, out, trained_on=trained_on)
