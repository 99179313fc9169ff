"""The settings of a study that tells patients from controls."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from kqfold.bundles.settings import Tracking
from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings
from kqfold.settings import Name
from kqfold.sources.base import Entry
from kqfold.sources.columns import known_attribute
from kqfold.studies.classify.labels import choose_covariates, read_labels
from kqfold.studies.scores import Score
from kqfold.studies.settings import Study, check_unique
from kqfold.tables import column_name
from kqfold.tracts.settings import Atlas
from kqfold.training.model import read_part

Scheme = Literal["cv", "60/40", "90/10", "sites"]
BASELINE, COVARIATES = "logistic", "covariates"  # the methods that join every study
MIN_GROUP = 3  # subjects: two to train on, and one to test


class ClassifyStudy(Study):
    """The config keys of a study with `task: classify`."""

    scores: ClassVar = {
        "accuracy": Score("accuracy", 2, higher_is_better=True),
        "auc": Score("AUC", 2, higher_is_better=True),
        "sensitivity": Score("sensitivity", 2, higher_is_better=True),
        "specificity": Score("specificity", 2, higher_is_better=True),
    }

    task: Literal["classify"]
    test_cohort: Name | None = None  # scored once, by models trained on all of `cohort`
    label: str = "group"  # the subject table's column
    patients: str = "patient"  # its value for patients
    controls: str | None = None  # needed only if it has more than two values
    covariates: tuple[str, ...] | None = None  # by default, those of age, sex and site that the table has
    atlas: Atlas = Atlas()
    bundles: Tracking | None = None  # track each scan's own bundles, in place of laying `atlas` over it
    tracts: tuple[str, ...] | None = Field(None, min_length=1)
    positions: int | None = Field(None, ge=2)  # average each tract down to so many
    least_coverage: float = Field(0.5, gt=0, le=1)  # a scan with a smaller share of the positions is left out
    primary: Name | None = None  # the method whose result is the study's: by default, the first listed
    splits: tuple[Scheme, ...] = Field(("cv", "60/40", "90/10", "sites"), min_length=1)  # the first is the main one
    folds: int = Field(5, ge=2, le=1000)
    repeats: int = Field(5, ge=1, le=1000)
    shuffles: int = Field(20, ge=0, le=10_000)  # reruns of the primary method and the baseline on shuffled labels
    seed: NonNegativeInt = 0

    @field_validator("patients", "controls", mode="before")
    @classmethod
    def _as_text(cls, label: object) -> object:
        if isinstance(label, bool):
            raise ValueError('YAML reads yes, no, true and false as flags: put the label in quotes, as "yes"')
        return str(label) if isinstance(label, int) else label

    @field_validator("label", "covariates")
    @classmethod
    def _as_headings(cls, given: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        return column_name(given) if isinstance(given, str) else given and tuple(map(column_name, given))

    @field_validator("methods")
    @classmethod
    def _with_baseline(cls, methods: tuple[MethodSettings, ...]) -> tuple[MethodSettings, ...]:
        if any(method.name == BASELINE for method in methods):
            return methods
        return (*methods, MethodSettings.model_validate(BASELINE))

    @model_validator(mode="after")
    def _agree(self) -> Self:
        check_unique(self.tracts or (), "tracts")
        check_unique(self.splits, "splits")
        if self.primary and self.primary not in (names := [method.name for method in self.methods]):
            raise ValueError(f"primary is {self.primary!r}, which is not among the methods: {', '.join(names)}")
        if self.splits[0] == "sites":
            raise ValueError("the first of splits is the main one, which can't be sites: put cv before it")
        if self.controls is not None and self.controls.casefold() == self.patients.casefold():
            raise ValueError("patients and controls are the same label")
        if self.label in (self.covariates or ()):
            raise ValueError(f"{self.label} is the label, so it can't be one of the covariates")
        if self.bundles and "atlas" in self.model_fields_set:
            raise ValueError("the tracts come from atlas or from bundles: remove one")
        if self.test_cohort == self.cohort:
            raise ValueError("test_cohort is the training cohort. Remove it: the splits set subjects aside")
        return self

    @property
    def cohorts(self) -> list[str]:
        return [self.cohort, self.test_cohort] if self.test_cohort else [self.cohort]

    @property
    def extraction(self) -> Atlas | Tracking:
        """How each scan's tracts are found."""
        return self.bundles or self.atlas

    @property
    def primary_name(self) -> str:
        """The method whose result is the study's."""
        return self.primary or self.methods[0].name

    @property
    def schemes(self) -> tuple[str, ...]:
        """The ways of splitting under which methods are scored, with `external` for a test cohort."""
        return (*self.splits, "external") if self.test_cohort else self.splits

    @property
    def tables(self) -> list[str]:
        return list(self.schemes)

    def narrowed(self, method: MethodSettings | None = None) -> Self:
        """With only what concerns one run, or none, so that adding a method to the config reruns no other."""
        shuffles = self.shuffles if method and method.name in (self.primary_name, BASELINE) else 0
        dropped = {"primary": None, "seeds": 1, "published": None}
        return self.model_copy(update={"methods": (method,) if method else (), "shuffles": shuffles, **dropped})

    def chosen_covariates(self, entries: Sequence[Entry]) -> list[str]:
        """Less the label, under its own heading or one that stands for it, as sex does for gender."""
        label = {self.label, known_attribute(self.label)}
        return [name for name in choose_covariates(entries, self.covariates) if name not in label]

    def compared(self, entries: Sequence[Entry]) -> list[MethodSettings]:
        """The runs, with the covariates baseline if the cohort has covariates. Refuses a cohort that won't do."""
        labels = read_labels(entries, self.label, self.patients, self.controls)
        fewest = min(sum(labels.of.values()), len(labels.of) - sum(labels.of.values()))
        if fewest < MIN_GROUP:
            raise InputError(
                f"One group has {fewest} subjects, and a split needs at least {MIN_GROUP} of each. Add subjects."
            )
        if self.chosen_covariates(entries) and all(method.name != COVARIATES for method in self.methods):
            return [*self.runs, MethodSettings.model_validate(COVARIATES)]
        return self.runs


def stored_extraction(model: Path, facts: Mapping[str, Any]) -> Atlas | Tracking:
    """How the scans that trained a model folder had their tracts found. Before `align` existed, nothing was aligned."""
    if "bundle_settings" in facts:
        return read_part(model, "facts.bundle_settings", Tracking, facts["bundle_settings"])
    atlas = read_part(model, "facts.atlas_settings", Atlas, facts.get("atlas_settings", {}))
    return atlas if "align" in atlas.model_fields_set else atlas.model_copy(update={"align": False})
