"""The settings of `kqfold stats`, and of an entry under a config's `stats`."""

import re
from typing import Literal

from pydantic import Field, NonNegativeInt, field_validator

from kqfold.settings import Name, Settings
from kqfold.tables import bare_label, column_name

MOST_PERMUTATIONS = 1_000_000
_LONGEST_FORMULA, _MOST_PRODUCTS = 500, 6  # each * can double the number of terms
_NAME = r"(?:[^\W\d]\w*|`[^`]+`)"
# All that a formula may hold. The library that reads it would run anything else as Python.
FACTOR = re.compile(
    rf"(?P<function>C|log|center)\(\s*(?P<argument>{_NAME})\s*\)"
    rf"|I\(\s*(?P<base>{_NAME})\s*(?:\*\*|\^)\s*(?P<power>[23])\s*\)"
    rf"|(?P<name>{_NAME})"
)
_OPERATORS = re.compile(r"(?!.*x\s*[(x])(?!.*\*\s*\*)[x\s+*:()-]+", re.DOTALL)  # with each factor written as x


class Analysis(Settings):
    """A linear model, fitted at every node and to every tract's mean."""

    formula: str = Field(max_length=_LONGEST_FORMULA)
    """Such as `fa ~ group + age + sex`."""
    reference: dict[str, str] = {}
    """A column's reference level. By default it is the controls where their name tells, and else the first."""
    sessions: Literal["first", "mean"] = "first"
    """Of a person with several scans, the first or the mean of all."""
    doubtful: Literal["keep", "omit"] = "keep"
    """Of scans with that verdict. Patients often move more, so omitting them can bias a comparison too."""
    patient: str | None = None
    """A subject to compare with the controls, in place of comparing groups."""
    permutations: int = Field(5000, ge=100, le=MOST_PERMUTATIONS)
    seed: NonNegativeInt = 0

    @field_validator("formula")
    @classmethod
    def _is_data(cls, formula: str) -> str:
        measure, tilde, terms = formula.partition("~")
        if not (tilde and re.fullmatch(_NAME, measure.strip())):
            raise ValueError("give one measure, a ~ and the predictors, as in fa ~ group + age + sex")
        if not _OPERATORS.fullmatch(FACTOR.sub("x", terms)):
            raise ValueError(
                "a formula may hold only column names, C(x), log(x), center(x) and I(x**2), joined by +, -, * and :. "
                "Put a name with spaces or signs in backticks"
            )
        if terms.count("*") + terms.count(":") > _MOST_PRODUCTS + 2 * terms.count("**"):
            raise ValueError(f"a formula may hold at most {_MOST_PRODUCTS} of * and :")
        return formula

    @field_validator("reference")
    @classmethod
    def _as_headings(cls, given: dict[str, str]) -> dict[str, str]:
        return {column_name(name): level.strip() for name, level in given.items()}

    @field_validator("patient")
    @classmethod
    def _bare(cls, given: str | None) -> str | None:
        return given and bare_label(given)

    @property
    def measure(self) -> str:
        return heading(self.formula.partition("~")[0])

    @property
    def predictors(self) -> list[str]:
        """The columns that the formula names, in its order."""
        found = FACTOR.finditer(self.formula.partition("~")[2])
        return list(dict.fromkeys(heading(each["argument"] or each["base"] or each["name"]) for each in found))


class CohortAnalysis(Analysis):
    profiles: Name
    """An entry under `apply` that gives bundles or tracts, or an afq cohort."""


def heading(name: str) -> str:
    """The column that a formula's name stands for."""
    return column_name(name.strip().strip("`"))
