"""The settings that all studies share, and the split of a cohort."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, StringConstraints, ValidationInfo, field_validator, model_validator

from kqfold.errors import InputError
from kqfold.methods.registry import MethodRecord, MethodSettings, locate, method_record
from kqfold.settings import Name, Settings
from kqfold.sources.base import Entry
from kqfold.studies.scores import Score

Part = Literal["train", "validation", "test"]
Amount = Annotated[float, Field(ge=0)]  # a number of subjects, or below 1 a share of them


def check_unique(names: Sequence[str], what: str) -> None:
    """Refuse names that repeat, even in another case: they become folders, which would clash on some file systems."""
    folded = [name.lower() for name in names]
    if doubled := [name for name in names if folded.count(name.lower()) > 1]:
        raise ValueError(f"two {what} are called {doubled[0]!r}")


class Published(Settings):
    """Others' figures, which the report prints beside the study's own. They are text, such as `0.66 ± 0.01`."""

    source: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
    figures: dict[str, dict[str, dict[str, Annotated[str, Field(max_length=40)]]]]  # by table, metric and method


class Study(Settings):
    """The config keys of every study. Each task's subclass narrows `task` to its own name, and adds its keys."""

    baselines: ClassVar[tuple[str, ...]] = ()  # methods that head every table of the task
    scores: ClassVar[Mapping[str, Score]] = {}  # the metrics that the report may show, in its order

    task: str
    cohort: Name
    methods: tuple[MethodSettings, ...] = Field(min_length=1)
    seeds: int = Field(1, ge=1, le=100)  # each network is trained so many times
    published: Published | None = None

    @field_validator("methods")
    @classmethod
    def _are_known(cls, methods: tuple[MethodSettings, ...], info: ValidationInfo) -> tuple[MethodSettings, ...]:
        for method in methods:
            locate(info.data["task"], method.method)
            if method.needs and (info.data["task"] != "upsample" or ":" not in method.method):
                raise ValueError(f"needs is for your own upsampling methods. Remove it from {method.name}")
        check_unique([method.name for method in methods], "methods (give each a name)")
        named = {method.name for method in methods}
        return (*(MethodSettings.model_validate(name) for name in cls.baselines if name not in named), *methods)

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        check_unique([run.name for run in self.runs], "methods or their seeds")
        names = [method.name for method in self.methods]
        for table, columns in self.published.figures.items() if self.published else ():
            keys = [("table", table, self.tables), *(("score", metric, list(self.scores)) for metric in columns)]
            keys += [("method", method, names) for column in columns.values() for method in column]
            for kind, key, known in keys:
                if key not in known:
                    raise ValueError(f"published.figures names the {kind} {key!r}. Use one of {', '.join(known)}")
        return self

    @property
    def cohorts(self) -> list[str]:
        """The names of the cohorts that the study reads, the training cohort first."""
        return [self.cohort]

    @property
    def conditions(self) -> list[str]:
        """Each method is trained once for each of these. They name folders under `models`."""
        return ["all"]

    @property
    def tables(self) -> list[str]:
        """The conditions in metrics.tsv that the report has a table for."""
        return self.conditions

    @property
    def runs(self) -> list[MethodSettings]:
        """Each method with each of its seeds. A run has a model folder and rows in metrics.tsv, under its name."""
        return [run for method in self.methods for run in self.seeded(method)]

    def seeded(self, method: MethodSettings) -> list[MethodSettings]:
        """A method's runs: one for each seed, or only one if a seed changes nothing."""
        return method.seeded(self.seeds if self.record(method).is_seeded and method.epochs != 0 else 1)

    def record(self, method: MethodSettings) -> MethodRecord:
        """What the registry says of one of the study's methods."""
        return method_record(self.task, method.method)

    def method(self, name: str) -> MethodSettings:
        """The settings of the run with this name."""
        return next(run for run in self.runs if run.name == name)


class Split(Settings):
    """How many subjects are held out for validation and for testing: each a count, or below 1 a share."""

    validation: Amount = 0.15
    test: Amount = 0.2
    seed: NonNegativeInt = 0

    @field_validator("validation", "test")
    @classmethod
    def _is_whole_or_a_share(cls, amount: float) -> float:
        if amount > 1 and amount % 1:
            raise ValueError("give a whole number of subjects, or a share below 1")
        return amount

    def divide(self, entries: Sequence[Entry], with_test: bool, trains: bool = True) -> dict[Part, list[Entry]]:
        """Split a cohort's scans into train, validation and test, whatever their order. Families stay together.

        A study that `trains` nothing needs no one to train on, and where the split leaves no one it tests everyone.
        """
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
        if not (queue or trains):
            everyone = sorted(entries, key=lambda entry: entry.stem)
            return {"test": everyone if with_test else [], "validation": [], "train": [] if with_test else everyone}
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
    def needs_training(self) -> bool:
        """Whether the study can't do without training subjects."""
        return True

    @property
    def cohorts(self) -> list[str]:
        return [self.cohort, self.test_cohort] if self.test_cohort else [self.cohort]
