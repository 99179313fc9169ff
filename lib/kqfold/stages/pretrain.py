"""Train kqnet for any protocol, on simulation alone."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.kqnet.examples import Examples
from kqfold.methods.fod.kqnet.settings import Pretraining
from kqfold.studies.train import TrainingData, train_and_save

VALIDATION_STEPS = 24


def pretrain(
    settings: Pretraining, shards: Sequence[Path], device: str, checkpoint: tuple[Path, str], out: Path
) -> None:
    """Write a model folder, trained on shards of `tissue_blocks`. The first shard is for validation."""
    network = settings.network.model_copy(update={"options": settings.network.options | {"across": True}})
    method = FodMethod.build(network, device)
    size, pairs = method.recipe.batch, min(settings.twins, method.recipe.batch)
    batches = partial(Examples(shards[1:]).batches, steps=settings.steps, size=size, pairs=pairs)
    validation = list(Examples(shards[:1]).batches(np.random.default_rng(0), VALIDATION_STEPS, size, pairs))
    data = TrainingData(batches, settings.steps, lambda _: validation)
    train_and_save(method, lambda: data, None, checkpoint, out, pretraining=settings)
