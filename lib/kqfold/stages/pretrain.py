"""Train kqnet for any protocol, on simulation alone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.kqnet.examples import Examples
from kqfold.methods.fod.kqnet.settings import Pretraining
from kqfold.training.checkpoint import Checkpoint
from kqfold.training.loop import fit

VALIDATION_STEPS = 24


def pretrain(
    settings: Pretraining, shards: Sequence[Path], device: str, checkpoint: tuple[Path, str], out: Path
) -> None:
    """Write a model folder. The first shard of blocks is for validation."""
    network = settings.network.model_copy(update={"options": settings.network.options | {"across": True}})
    method = FodMethod.build(network, device)
    assert method.network is not None
    recipe, training = method.recipe, Examples(shards[1:])
    size = recipe.batch, min(settings.twins, recipe.batch)
    validation = list(Examples(shards[:1]).batches(np.random.default_rng(0), VALIDATION_STEPS, *size))
    history = fit(
        method.network,
        recipe,
        lambda random: training.batches(random, settings.steps, *size),
        settings.steps,
        lambda: validation,
        Checkpoint(*checkpoint),
        network.name,
    )
    method.save(out, pretraining=settings, recipe=recipe, history=history)
    checkpoint[0].unlink(missing_ok=True)
