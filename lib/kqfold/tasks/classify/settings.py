"""A study that tells patients from controls."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from kqfold.methods.registry import MethodSettings
from kqfold.settings import Name, Settings
from kqfold.tracts.settings import Atlas

Scheme = Literal["cv", "60/40", "90/10", "sites"]
BASELINE, COVARIATES = MethodSettings.model_validate("logistic"), MethodSettings.model_validate("covariates")


class ClassifyStudy(Settings):
    task: Literal["classify"]
    cohort: Name
    methods: tuple[MethodSettings, ...]
    test: Name | None = None
    label: str = "group"  # the subject table's column
    patients: str = "patient"  # its value for patients
    controls: str | None = None  # needed only if it has more than two values
    covariates: tuple[str, ...] | None = None  # by default those of age, sex and site that the table has
    atlas: Atlas = Atlas()
    tracts: tuple[str, ...] | None = Field(None, min_length=1)
    positions: int | None = Field(None, ge=2)  # average each tract down to so many
    least_coverage: float = Field(0.5, gt=0, le=1)  # a scan with less of its positions is left out
    primary: Name | None = None  # the method whose result is the study's; by default the first
    splits: tuple[Scheme, ...] = Field(("cv", "60/40", "90/10", "sites"), min_length=1)  # the first is the main one
    folds: int = Field(5, ge=2)
    repeats: PositiveInt = 5
    shuffles: NonNegativeInt = 19
    seed: NonNegativeInt = 0

    @property
    def primary_name(self) -> str:
        return self.primary or self.methods[0].name

    @property
    def schemes(self) -> tuple[str, ...]:
        return (*self.splits, "external") if self.test else self.splits
