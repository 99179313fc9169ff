"""A formula and the people's columns as a design matrix."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError

from kqfold.errors import InputError
from kqfold.statistics.settings import FACTOR, Analysis, heading
from kqfold.tables import Row, folded, some

MOST_COLUMNS = 100  # of a design
LEAST_FREEDOM = 3  # residual degrees of freedom
GROUP_COLUMNS = ("group", "class", "diagnosis", "dx")
_LABELS = (*GROUP_COLUMNS, "site", "protocol", "sex")  # their numbers are names
_CONTROLS = re.compile(
    r"(healthy.?|normal.?)?(controls?|ctrls?|ctl|con)|hcs?|healthy|normal|[nc][cn]|td|placebo|no|none|0"
)


@dataclass(frozen=True, eq=False)
class Design:
    matrix: np.ndarray  # (n, p); the first column is the intercept
    names: list[str]  # of the columns, such as group[T.patient]
    terms: list[str]  # each column's term of the formula, such as group
    levels: dict[str, list[str]]  # of each categorical predictor, the reference first

    @property
    def units(self) -> np.ndarray:
        """(p,) the change in each column that an effect size is for: 1 if it is 0 or 1, else its standard deviation."""
        return np.where(np.isin(self.matrix, (0, 1)).all(axis=0), 1, self.matrix.std(axis=0, ddof=1))


def build_design(people: Sequence[Row], analysis: Analysis, without: str | None = None) -> Design:
    """Treatment coding, with an intercept. `without` leaves out the terms that hold that column."""
    frame = pd.DataFrame(index=range(len(people)))
    labels: dict[str, str] = {}
    levels: dict[str, list[str]] = {}

    def replaced(factor: re.Match[str]) -> str:
        """Each factor is computed here and given a plain name, so that the library has nothing to evaluate."""
        name, function = heading(factor["argument"] or factor["base"] or factor["name"]), factor["function"]
        label = f"I({name}**{factor['power']})" if factor["power"] else f"{function}({name})" if function else name
        label = name if function == "C" else label
        key = labels.setdefault(label, f"x{len(labels)}_" + "without" * (name == without))
        cells = [row[name] for row in people]
        if (numbers := None if function == "C" else as_numbers(name, cells)) is not None:
            frame[key] = _transformed(label, numbers, function, int(factor["power"] or 1))
        elif label != name:
            raise InputError(f"{label} needs numbers, but {name} holds {some(dict.fromkeys(cells), 4)}.")
        else:
            spelled, levels[name] = as_levels(name, cells, analysis.reference)
            frame[key] = pd.Categorical(spelled, levels[name])
        if frame[key].nunique() < 2 and name != without:
            raise InputError(
                f"{name} does not vary: it is {cells[0]} for all {len(cells)}. Take it out of the formula."
            )
        return key

    if len(people) < 2 + LEAST_FREEDOM:
        raise InputError(f"Only {len(people)} independent people have all that the formula needs, which is too few.")
    try:
        terms = formulaic.Formula(FACTOR.sub(replaced, analysis.formula.partition("~")[2]))
        kept = formulaic.Formula([term for term in terms if "without" not in str(term)])
        sizes = {key: len(levels[label]) for label, key in labels.items() if label in levels}
        if sum(np.prod([sizes.get(str(factor), 2) - 1 for factor in term.factors]) for term in kept) > MOST_COLUMNS:
            raise InputError(f"The model has over {MOST_COLUMNS} coefficients. Take out {some(levels)}, or its terms.")
        matrix = kept.get_model_matrix(frame, context={})
    except FormulaicError as error:
        raise InputError(f"The formula {analysis.formula!r} can't be read: {str(error).splitlines()[0]}") from None
    keys = {key: label for label, key in labels.items()}

    def named(text: object) -> str:
        return re.sub(r"(?:^|(?<=:))x\d+_", lambda key: keys.get(key[0], key[0]), str(text))

    owners = [named(term) for term, columns in matrix.model_spec.term_indices.items() for _ in columns]
    design = Design(matrix.to_numpy(float), list(map(named, matrix.columns)), owners, levels)
    if unknown := sorted(analysis.reference.keys() - levels.keys() - {without}):
        raise InputError(f"A reference is given for {unknown[0]}, which is no categorical predictor of the formula.")
    return design


def check_rank(design: Design, rows: np.ndarray | slice = np.s_[:]) -> None:
    """Refuse a design whose coefficients can't be told apart among these people, and name those at fault."""
    matrix = design.matrix[rows]
    if len(matrix) < matrix.shape[1] + LEAST_FREEDOM:
        raise InputError(f"{len(matrix)} people are too few for {matrix.shape[1]} coefficients. Shorten the formula.")
    _, sizes, axes = np.linalg.svd(matrix / (np.linalg.norm(matrix, axis=0) + 1e-300), full_matrices=False)
    if sizes[-1] < 1e-8:
        tied = [name for name, weight in zip(design.names[1:], axes[-1, 1:], strict=True) if abs(weight) > 1e-6]
        raise InputError(
            f"The design has deficient rank: {some(tied)} can't be told from "
            f"{'each other' if len(tied) > 1 else 'the intercept'}, as when each site scanned one group. "
            "Take one out of the formula."
        )


def as_numbers(name: str, cells: Sequence[str]) -> np.ndarray | None:
    """None for a column of labels. One of numbers with a few slips is refused, and not taken for labels."""
    numbers = pd.to_numeric(pd.Series(cells, dtype=str).str.replace(",", "."), errors="coerce").to_numpy(float)
    is_number = np.isfinite(numbers)
    if name in _LABELS or is_number.mean() <= 0.5:
        return None
    if not is_number.all():
        raise InputError(f"{name} holds numbers, but also {cells[is_number.argmin()]!r}. Mend it, or write C({name}).")
    return np.asarray(numbers)


def as_levels(name: str, cells: Sequence[str], references: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The cells in one spelling whatever their case, and the levels with the reference first."""
    spellings: dict[str, str] = {}
    for cell, _ in Counter(sorted(cells)).most_common():
        spellings.setdefault(folded(cell), cell)
    reference = folded(references[name]) if name in references else control_level(cells) or min(spellings)
    if reference not in spellings:
        raise InputError(f"{name} has no level {references[name]}. It has {some(spellings.values())}.")
    order = sorted(spellings, key=lambda level: (level != reference, level))
    return [spellings[folded(cell)] for cell in cells], [spellings[level] for level in order]


def control_level(cells: Sequence[str]) -> str | None:
    """The level whose name says that it is the controls, in lower case."""
    return min(filter(_CONTROLS.fullmatch, map(folded, set(cells))), default=None)


def group_column(people: Sequence[Row], analysis: Analysis) -> str | None:
    """The column that holds the groups: one whose name says so, or whose reference is given or looks like controls."""
    named = [name for name in GROUP_COLUMNS if any(name in row for row in people)]
    for name in analysis.predictors:
        cells = [row[name] for row in people]
        is_labelled = any(cell.isalpha() for cell in cells) and control_level(cells)
        if name in named or (name not in _LABELS and (name in analysis.reference or is_labelled)):
            return name
    return next(iter(named), None) if analysis.patient else None


def _transformed(label: str, numbers: np.ndarray, function: str | None, power: int) -> np.ndarray:
    if function == "log":
        if numbers.min() <= 0:
            raise InputError(f"{label} needs values above 0, and there is {numbers.min():g}.")
        return np.asarray(np.log(numbers))
    return np.asarray(numbers - numbers.mean() if function == "center" else numbers**power)
