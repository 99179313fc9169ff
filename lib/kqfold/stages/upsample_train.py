"""Train one method of an upsample study."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kqfold.methods.registry import MethodSettings
from kqfold.methods.upsample.base import Upsampler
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
) -> None:
    """Write a model folder from stored scans. A classical method's has no weights.

    `checkpoint` is a file, and a key that changes whenever the data, settings or code do.
    """
    method = Upsampler.build(settings, device)
    history = []
    if method.network is not None:
        from kqfold.methods.upsample.learned import LearnedUpsampler
        from kqfold.tasks.upsample.examples import Examples, experience_of
        from kqfold.training.checkpoint import Checkpoint
        from kqfold.training.loop import fit

        assert isinstance(method, LearnedUpsampler), "an upsampler with a network subclasses LearnedUpsampler"
        examples, held_out = (Examples(method, [*map(Stored.read, part)], protocol) for part in (training, validation))
        # Weights that stay as they are have seen only what they had, and scale intensities as they did.
        kept = LearnedUpsampler.load(settings.start).experience if settings.start and settings.epochs == 0 else None
        method.facts |= {"experience": kept or experience_of(examples.scans, protocol), "recipe": method.recipe}
        checks = min(protocol.steps, VALIDATION_STEPS)
        history = fit(
            method.network,
            method.recipe,
            lambda random: examples.batches(random, protocol.steps),
            protocol.steps,
            (lambda: held_out.batches(np.random.default_rng(0), checks)) if validation else None,
            Checkpoint(*checkpoint),
            settings.name,
        )
    method.save(out, trained_on={"scans": len(training), "simulated": simulated, "protocol": protocol}, history=history)
    checkpoint[0].unlink(missing_ok=True)
