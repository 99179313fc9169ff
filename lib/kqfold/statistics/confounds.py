"""What else differs between the groups: the scans' protocol, site and quality, and the people's age and sex."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy import stats

from kqfold.errors import InputError
from kqfold.statistics.design import as_levels, as_numbers
from kqfold.tables import Row

CONFOUNDS = {
    "protocol": "the scans' protocol",
    "site": "site",
    "quality": "the scans' quality",
    "motion_mm": "head motion",
    "age": "age",
    "sex": "sex",
}
UNLIKE_P = 0.01  # under which the groups are said to differ in one


def by_group(people: Sequence[Row], groups: Sequence[str], used: Collection[str]) -> tuple[list[Row], list[str]]:
    """A table with a column for each of the people's `groups`, and warnings. `used` are the formula's predictors."""
    labels, names = np.array(groups), list(dict.fromkeys(sorted(groups)))
    rows, warnings = [{"": "people", **{name: str((labels == name).sum()) for name in names}}], []
    for column, words in CONFOUNDS.items():
        has = np.array([column in row for row in people])
        cells, own = [row[column] for row in people if column in row], labels[has]
        if not cells:
            continue
        try:
            numbers = as_numbers(column, cells)
        except InputError:
            continue  # it is refused if the formula needs it
        present = [name for name in names if name in own]
        if numbers is None:
            spelled, levels = as_levels(column, cells, {})
            counts = np.array(
                [[np.sum((own == name) & (np.array(spelled) == level)) for name in present] for level in levels]
            )
            rows += [
                {"": f"{column}: {level}", **dict.fromkeys(names, ""), **dict(zip(present, map(str, row), strict=True))}
                for level, row in zip(levels, counts, strict=True)
            ]
            p = stats.chi2_contingency(counts).pvalue
            p = 0 if min(counts.shape) > 1 and ((counts > 0).sum(axis=1) == 1).all() else p  # each is one group's
            if column in ("protocol", "site") and len(levels) > 1 and column not in used and p >= UNLIKE_P:
                warnings.append(
                    f"Scans of {len(levels)} {column}s are pooled, unadjusted: add {column} to the formula."
                )
        else:
            parts = [numbers[own == name] for name in present]
            means = {
                name: f"{part.mean():.3g} (SD {part.std():.2g})" for name, part in zip(present, parts, strict=True)
            }
            rows.append({"": column, **dict.fromkeys(names, ""), **means})
            p = stats.kruskal(*parts).pvalue if len(parts) > 1 and np.ptp(numbers) else 1
        if p < UNLIKE_P:
            remedy = "The model adjusts for it, but only as far as the groups overlap."
            if column not in used:
                remedy = f"Any finding may be due to that, since the formula lacks {column}. Add it."
            warnings.append(f"The design is confounded: the groups differ in {words}. {remedy}")
    return rows, warnings
