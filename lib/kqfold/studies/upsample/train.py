"""Train one method of an upsample study."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kqfold.methods.registry import MethodSettings
from kqfold.methods.upsample.base import Upsampler
from kqfold.studies.people import People
from kqfold.studies.train import TrainingData, train_and_save
from kqfold.studies.upsample.dataset import StoredScan
from kqfold.studies.upsample.protocol import TrainingProtocol

VALIDATION_STEPS = 40  # batches; they are the same in every epoch


def train_upsampler(
    settings: MethodSettings,
    protocol: TrainingProtocol,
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
    method, extras = Upsampler.build(settings, device), extras or {}

    def training_data() -> TrainingData:
        from kqfold.methods.upsample.estimator import Estimator
        from kqfold.methods.upsample.learned import LearnedUpsampler
        from kqfold.studies.upsample.batches import EstimatorBatches, SignalBatches, training_conditions

        assert isinstance(method, LearnedUpsampler), "an upsampler with a network subclasses LearnedUpsampler"
        parts = [[StoredScan.read(path, extras.get(str(path))) for path in part] for part in (training, validation)]
        # Weights that stay as they are have seen only what they had, and scale intensities as they did.
        kept = LearnedUpsampler.load(settings.start).conditions if settings.start and settings.epochs == 0 else None
        method.facts["experience"] = kept or training_conditions(parts[0], protocol)
        examples, held_out = (
            EstimatorBatches(method, scans) if isinstance(method, Estimator) else SignalBatches(method, scans, protocol)
            for scans in parts
        )
        batches = partial(examples.batches, steps=protocol.steps)
        if isinstance(method, Estimator) and not settings.start:
            method.calibrate(batches(np.random.default_rng(0)))
        validation_batches = partial(held_out.batches, steps=min(protocol.steps, VALIDATION_STEPS))
        return TrainingData(batches, protocol.steps, validation_batches if validation else None)

    trained_on = {"scans": len(training), "simulated": simulated, "protocol": protocol}
    train_and_save(method, training_data, people, checkpoint, out, trained_on=trained_on)
