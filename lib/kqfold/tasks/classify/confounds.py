"""How the two groups differ in things other than their tracts."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2_contingency, mannwhitneyu

from kqfold.tasks.classify.covariates import amounts, categories
from kqfold.tasks.classify.dataset import Dataset, by_person, people
from kqfold.tasks.classify.extracted import MOTION


@dataclass(frozen=True)
class Comparison:
    name: str
    patients: str
    controls: str
    p: float  # Mann-Whitney for amounts, chi-squared for categories


def compare_groups(dataset: Dataset) -> list[Comparison]:
    """By person, in the training cohort: the covariates, site, motion and how much of the tracts is missing."""
    own = np.array([not member.external for member in dataset.members])
    members = [member for member in dataset.members if not member.external]
    rows, first = [member.attributes for member in members], people(members)[0]
    labels = dataset.labels[own][first]
    result = []
    for name in dict.fromkeys([*dataset.about.covariates, "site", *MOTION]):
        if not any(name in row for row in rows):
            continue
        if (values := amounts(rows, name)) is None:
            result.append(_compare_categories(name, categories([rows[index] for index in first], name), labels))
        else:
            result.append(_compare_amounts(MOTION.get(name, name), by_person(members, values), labels))
    missing = 100 * np.isnan(dataset.arrays["tensors"][own]).any((3, 4)).mean((1, 2))
    return [*result, _compare_amounts("missing positions (%)", by_person(members, missing), labels)]


def _compare_amounts(name: str, values: np.ndarray, labels: np.ndarray) -> Comparison:
    groups = [values[among & np.isfinite(values)] for among in (labels, ~labels)]
    patients, controls = (f"{each.mean():.3g} ± {each.std():.2g}" if len(each) else "unknown" for each in groups)
    return Comparison(
        name, patients, controls, float(mannwhitneyu(*groups).pvalue) if all(map(len, groups)) else np.nan
    )


def _compare_categories(name: str, among: dict[str, np.ndarray], labels: np.ndarray) -> Comparison:
    counts = np.array([[np.count_nonzero(each & group) for each in among.values()] for group in (labels, ~labels)])
    patients, controls = (", ".join(f"{key}: {n}" for key, n in zip(among, row, strict=True)) for row in counts)
    return Comparison(
        name, patients, controls, float(chi2_contingency(counts).pvalue) if counts.any(1).all() else np.nan
    )
