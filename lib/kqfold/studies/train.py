"""From a fresh method to its model folder: what the FOD and upsample studies share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.methods.base import Method
from kqfold.studies.people import People, record

Draw = Callable[[np.random.Generator], Iterable[Mapping[str, Any]]]  # one epoch's batches


@dataclass(frozen=True)
class TrainingData:
    batches: Draw
    steps: int
    validation: Draw | None


def train_and_save(
    method: Method,
    training_data: Callable[[], TrainingData],
    people: People | None,
    checkpoint: tuple[Path, str],
    out: Path,
    **facts: Any,
) -> None:
    """Train the method's network, if it has one, and write the model folder with these further facts.

    `training_data` is called only for a network, so a classical method reads no examples and never imports torch.
    `checkpoint` is a file, and a key that changes whenever the data, settings or code do.
    """
    history = []
    if method.network is not None:
        from kqfold.training.checkpoint import Checkpoint
        from kqfold.training.loop import fit

        given = training_data()
        held_out = given.validation
        history = fit(
            method.network,
            method.recipe,
            given.batches,
            given.steps,
            (lambda: held_out(np.random.default_rng(0))) if held_out else None,
            Checkpoint(*checkpoint),
            method.settings.name,
        )
        facts["recipe"] = method.recipe
    method.save(out, **facts, history=history, seen_people=record(people, method.settings.start, bool(history)))
    checkpoint[0].unlink(missing_ok=True)
