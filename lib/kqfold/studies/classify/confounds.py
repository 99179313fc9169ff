"""How the two groups differ in things other than their tracts."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2_contingency, mannwhitneyu

from kqfold.metrics.classification import auc
from kqfold.studies.classify.covariates import categories, numeric_column
from kqfold.studies.classify.dataset import Dataset, by_person, people
from kqfold.studies.classify.extracted import SCAN_ATTRIBUTES

WARNING_P = 0.05  # a p-value under this draws a warning
PREDICTIVE_AUC = 0.75  # an AUC that a paper would report as a finding
ALWAYS_COMPARED = "site", "scanner", "protocol"  # columns of the subject table, whether covariates or not


@dataclass(frozen=True)
class Difference:
    """How the groups differ in one possible confound. `patients` and `controls` sum up each group as text."""

    name: str
    patients: str
    controls: str
    auc: float  # of this alone, either way round; a category is ranked by its share of patients
    p: float  # Mann-Whitney for numbers, chi-squared for categories
    separates: bool = False  # whether no patient is like any control in it


def compare_groups(dataset: Dataset, external: bool = False) -> list[Difference]:
    """By person, in the training or the test cohort: covariates, site, protocol, scan quality and missing positions."""
    own = np.array([member.external == external for member in dataset.members])
    members = [member for member in dataset.members if member.external == external]
    if not members:
        return []
    rows, first = [member.attributes for member in members], people(members)[0]
    labels = dataset.labels[own][first]
    result = []
    for name in dict.fromkeys([*dataset.about.covariates, *ALWAYS_COMPARED, *SCAN_ATTRIBUTES]):
        if not any(name in row for row in rows):
            continue
        title = SCAN_ATTRIBUTES.get(name, name)
        if (values := numeric_column(rows, name)) is None:
            # A person whose scans differ in it is in a category of their own kind, such as "A + B".
            held = categories(rows, name)
            shares = by_person(members, np.column_stack(list(held.values())).astype(float))
            kinds = [" + ".join(key for key, share in zip(held, row, strict=True) if share) for row in shares]
            result.append(_compare_categories(title, categories([{name: kind} for kind in kinds], name), labels))
        else:
            result.append(_compare_numbers(title, by_person(members, values), labels))
    missing = 100 * np.isnan(dataset.arrays["tensors"][own]).any((3, 4)).mean((1, 2))
    return [*result, _compare_numbers("missing positions (%)", by_person(members, missing), labels)]


def predictive_confounds(dataset: Dataset, external: bool = False) -> list[str]:
    """The confounds that predict the label, each with its AUC.

    Such a one is clear of chance among all that were compared, or it is both strong and suspect, or it parts the groups
    entirely, which in a small cohort no test can tell from chance.
    """
    compared = compare_groups(dataset, external)
    return [
        f"{each.name}{' in the test cohort' * external} (AUC {each.auc:.2f})"
        for each in compared
        if each.p < WARNING_P / len(compared) or (each.p < WARNING_P and each.auc >= PREDICTIVE_AUC) or each.separates
    ]


def confound_warning(dataset: Dataset) -> str | None:
    """The warning that must precede a study's scores if a confound predicts the label, else None."""
    found = [*predictive_confounds(dataset), *predictive_confounds(dataset, external=True)]
    if not found:
        return None
    return (
        f"The label can be told from {', '.join(found)}, with no look at the tracts. "
        "The scores may measure that and not the disease. Compare groups that are matched in it."
    )


def _auc(values: np.ndarray, labels: np.ndarray) -> float:
    known = np.isfinite(values)
    found = float(auc(labels[known], values[None, known], np.ones((1, known.sum())))[0])
    return max(found, 1 - found)


def _compare_numbers(name: str, values: np.ndarray, labels: np.ndarray) -> Difference:
    groups = [values[among & np.isfinite(values)] for among in (labels, ~labels)]
    patients, controls = (f"{each.mean():.3g} ± {each.std():.2g}" if len(each) else "unknown" for each in groups)
    if not all(map(len, groups)):
        return Difference(name, patients, controls, np.nan, np.nan)
    found = _auc(values, labels)
    separates = found == 1 and bool(np.isfinite(values).all())
    return Difference(name, patients, controls, found, float(mannwhitneyu(*groups).pvalue), separates)


def _compare_categories(name: str, among: dict[str, np.ndarray], labels: np.ndarray) -> Difference:
    counts = np.array([[np.count_nonzero(each & group) for each in among.values()] for group in (labels, ~labels)])
    patients, controls = (", ".join(f"{key}: {n}" for key, n in zip(among, row, strict=True)) for row in counts)
    if not counts.any(1).all():
        return Difference(name, patients, controls, np.nan, np.nan)
    found = _auc(np.select(list(among.values()), list(counts[0] / counts.sum(0)), np.nan), labels)
    separates = found == 1 and 2 * len(among) < counts.sum()  # categories of one or two people part any groups
    return Difference(name, patients, controls, found, float(chi2_contingency(counts).pvalue), separates)
