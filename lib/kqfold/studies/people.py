"""The subjects that a model was trained on, so that no later study tests it on them.

A model folder records their digests, so that it shows no IDs or paths to a reader.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kqfold.sources.base import Cohort, Entry
from kqfold.tables import folded
from kqfold.training.model import read_description


@dataclass(frozen=True)
class People:
    """Some subjects of one population. Where two cohorts have the same population, the same ID is the same person."""

    # A source's name, or `file:` and a path as the config has it, so that moving a run retrains nothing.
    population: str
    names: tuple[str, ...]  # of the subjects and their families

    @classmethod
    def of(cls, name: str, cohort: Cohort, entries: Iterable[Entry]) -> Self:
        """The subjects of these scans of the cohort called `name`."""
        place = next(filter(None, (getattr(cohort, key, None) for key in ("folder", "table", "nodes"))), None)
        if cohort.simulated:
            population = f"simulated {name} {getattr(cohort, 'seed', 0)}"
        else:
            population = cohort.source if cohort.source in ("hcp", "mdt") else f"file:{place}"
        names = {each for entry in entries for each in (f"subject {entry.subject}", entry.family)}
        return cls(population, tuple(sorted(names)))

    def digests(self) -> dict[str, str]:
        """Each name by its digest, as spelt and in lower case, so that P01 and p01 share one."""
        kind, _, place = self.population.partition("file:")
        population = kind or Path(place).resolve()
        return {
            hashlib.sha256(f"{population}\0{spelling}".encode()).hexdigest()[:16]: name
            for name in self.names
            for spelling in (name, folded(name))
        }


def recorded_subjects(model: Path) -> set[str]:
    """The digests of the subjects that a model folder was trained on. Shipped weights and older models have none."""
    return set(read_description(model).get("facts", {}).get("seen_people", ()))


def subjects_to_record(people: People | None, start: Path | None, trained: bool = True) -> list[str]:
    """The digests for a new model folder: of `people` if it was `trained` on them, and those of the model `start`."""
    return sorted({*(people.digests() if people and trained else ()), *(recorded_subjects(start) if start else ())})
