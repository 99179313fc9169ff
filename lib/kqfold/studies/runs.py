"""What a study's model folders say of its methods: their sizes, their costs and how their training went."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kqfold.methods.registry import split_run
from kqfold.studies.ranking import Convergence, History, convergence
from kqfold.training.model import read_description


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
