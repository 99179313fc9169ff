"""The settings that all studies share, and the split of a cohort."""

import hashlib
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, ValidationInfo, field_validator, model_validator

from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings, locate
from kqfold.settings import Name, Settings
from kqfold.sources.base import Entry

Part = Literal["train", "validation", "test"]
Amount = Annotated[float, Field(ge=0)]  # a number of subjects, or below 1 a share of them


def unique(names: Sequence[str], what: str) -> None:
    """Names become folders, so those that differ only in case clash on some file systems."""
    folded = [name.lower() for name in names]
    if doubled := [name for name in names if folded.count(name.lower()) > 1]:
        raise ValueError(f"two {what} are called {doubled[0]!r}")


class Study(Settings):
    """A subclass narrows `task` to its own name."""

    baselines: ClassVar[tuple[str, ...]] = ()  # methods that head every table of the task

    task: str
    cohort: Name
    methods: tuple[MethodSettings, ...] = Field(min_length=1)

    @field_validator("methods")
    @classmethod
    def _are_known(cls, methods: tuple[MethodSettings, ...], info: ValidationInfo) -> tuple[MethodSettings, ...]:
        for method in methods:
            locate(info.data["task"], method.method)
        unique([method.name for method in methods], "methods (give each a name)")
        named = {method.name for method in methods}
        return (*(MethodSettings.model_validate(name) for name in cls.baselines if name not in named), *methods)

    @property
    def cohorts(self) -> list[str]:
        return [self.cohort]

    @property
    def conditions(self) -> list[str]:
        """Each method is trained once for each of these. They name folders under `models`."""
        return ["all"]

    def method(self, name: str) -> MethodSettings:
        return next(method for method in self.methods if method.name == name)


class Split(Settings):
    validation: Amount = 0.15
    test: Amount = 0.2
    seed: NonNegativeInt = 0

    @field_validator("validation", "test")
    @classmethod
    def _is_whole_or_a_share(cls, amount: float) -> float:
        if amount > 1 and amount % 1:
            raise ValueError("give a whole number of subjects, or a share below 1")
        return amount

    def divide(self, entries: Sequence[Entry], with_test: bool) -> dict[Part, list[Entry]]:
        """Families stay together, and the order of the entries does not matter."""
        families: dict[str, list[Entry]] = {}
        for entry in sorted(entries, key=lambda entry: entry.stem):
            families.setdefault(entry.family, []).append(entry)
        queue = sorted(families, key=lambda name: hashlib.sha256(f"{self.seed} {name}".encode()).digest())
        people = len({entry.subject for entry in entries})
        amounts: dict[Part, float] = {"test": self.test if with_test else 0, "validation": self.validation}
        parts: dict[Part, list[Entry]] = {}
        for part, amount in amounts.items():
            wanted = max(round(amount * people), 1) if 0 < amount < 1 else amount
            parts[part] = []
            taken: set[str] = set()
            while queue and len(taken) < wanted:
                members = families[queue.pop()]
                parts[part] += members
                taken |= {entry.subject for entry in members}
        if not queue:
            raise InputError(
                f"split leaves no one to train on: the cohort has {people} subjects in {len(families)} families, "
                f"with validation {self.validation:g} and test {amounts['test']:g}. Lower those, or add subjects."
            )
        parts["train"] = [entry for family in queue for entry in families[family]]
        return {part: sorted(members, key=lambda entry: entry.stem) for part, members in parts.items()}


class SplitStudy(Study):
    """Trains on some of `cohort`, and tests on others of it or on all of `test_cohort`."""

    test_cohort: Name | None = None
    split: Split = Split()

    @model_validator(mode="after")
    def _tests_on_unseen_subjects(self) -> Self:
        if self.test_cohort == self.cohort:
            raise ValueError("test_cohort is the training cohort. Remove it, and split.test sets subjects aside")
        if self.test_cohort and "test" in self.split.model_fields_set:
            raise ValueError("give test_cohort or split.test, not both")
        if not (self.test_cohort or self.split.test):
            raise ValueError("split.test is 0 and there is no test_cohort, so nothing would be scored")
        return self

    @property
    def cohorts(self) -> list[str]:
        return [self.cohort, self.test_cohort] if self.test_cohort else [self.cohort]
