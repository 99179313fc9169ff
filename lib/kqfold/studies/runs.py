"""What a study's model folders say of its methods: their sizes, their costs and how their training went."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from kqfold.methods.registry import split_run
from kqfold.training.model import read_description

Convergence = Literal["converged", "too few epochs", "did not learn", "not converged"]
History = Sequence[Mapping[str, Any]]

MIN_EPOCHS = 6  # the curve is judged in sixths
TOLERANCE = 0.02  # a relative change of the loss that is too small to matter


def convergence(history: History, warm: bool = False) -> Convergence:
    """Whether the loss had stopped falling by the last third of the epochs.

    `warm` says that training began from trained weights, which may have had nothing left to learn.
    """
    if len(history) < MIN_EPOCHS:
        return "too few epochs"
    sixths = np.array_split([epoch["training"] for epoch in history], 6)
    first, earlier, last = history[0]["training"], sixths[3].mean(), sixths[5].mean()
    if not warm and first - last < TOLERANCE * abs(first):
        return "did not learn"
    if history[0]["validation"] is None:
        # The last weights are kept. A training loss can tend to zero, so it is judged against where it began.
        change, scale = abs(earlier - last), first
    else:
        losses = [epoch["validation"] for epoch in history]
        change, scale = min(losses[: len(losses) - len(losses) // 3]) - min(losses), min(losses)
    return "converged" if change <= TOLERANCE * abs(scale) else "not converged"


@dataclass(frozen=True)
class Run:
    """One method with one seed."""

    name: str
    label: str  # the same for each seed
    weights: int
    history: History  # empty if nothing was trained
    warm: bool  # whether it started from given weights

    @classmethod
    def read(cls, folder: Path) -> Self:
        """From a model folder's model.json."""
        description = read_description(folder)
        settings = description["architecture"]
        method = split_run(settings["name"])[0]
        label = description["label"] + (f" ({method})" if method != settings["method"] else "")
        history = description["facts"].get("history", [])
        return cls(settings["name"], label, description["weights"], history, bool(settings.get("start")))

    @property
    def convergence(self) -> Convergence | None:
        """Whether its training converged, or None if nothing was trained."""
        return convergence(self.history, self.warm) if self.history else None

    @property
    def costs(self) -> dict[str, float]:
        """Its scores in metrics.tsv that need no test scan."""
        costs = {"weights": self.weights, "training_seconds": sum(epoch["seconds"] for epoch in self.history)}
        if all("processor_seconds" in epoch for epoch in self.history):
            costs["training_processor_seconds"] = sum(epoch["processor_seconds"] for epoch in self.history)
        return costs | ({"converged": int(self.convergence == "converged")} if self.history else {})


def read_runs(models: Mapping[str, Path]) -> dict[str, list[Run]]:
    """Each method's runs, from the model folders of all seeds by run name."""
    methods: dict[str, list[Run]] = {}
    for name, folder in models.items():
        methods.setdefault(split_run(name)[0], []).append(Run.read(folder))
    return methods
