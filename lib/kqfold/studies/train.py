"""From a fresh method to its model folder: what the FOD and upsample studies share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.methods.base import Method
from kqfold.studies.people import People, subjects_to_record

EpochBatches = Callable[[np.random.Generator], Iterable[Mapping[str, Any]]]


@dataclass(frozen=True)
class TrainingData:
    """Functions that draw one epoch of training and of validation batches, and the batches in a training epoch."""

    batches: EpochBatches
    steps: int
    validation: EpochBatches | None


def train_and_save(
    method: Method,
    training_data: Callable[[], TrainingData],
    people: People | None,
    checkpoint: tuple[Path, str],
    out: Path,
    **facts: Any,
) -> None:
    """Train the method's network, if it has one, and write its model folder.

    Args:
        method: A freshly built method.
        training_data: Called only for a network, so a classical method reads no examples and never imports torch.
        people: The training and validation subjects, whom the folder records.
        checkpoint: A file to resume from, and a key that changes whenever the data, settings or code do.
        out: The model folder.
        **facts: More entries for model.json.
    """
    history = []
    if method.network is not None:
        from kqfold.training.checkpoint import Checkpoint
        from kqfold.training.loop import fit

        data = training_data()
        held_out = data.validation
        history = fit(
            method.network,
            method.recipe,
            data.batches,
            data.steps,
            (lambda: held_out(np.random.default_rng(0))) if held_out else None,
            Checkpoint(*checkpoint),
            method.settings.name,
        )
        facts["recipe"] = method.recipe
    method.save(
        out, **facts, history=history, seen_people=subjects_to_record(people, method.settings.start, bool(history))
    )
    checkpoint[0].unlink(missing_ok=True)
