"""From a sample's profiles to the rows of the result: groups and predictors, or one patient against the controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from kqfold.errors import InputError
from kqfold.statistics.design import Design, as_levels, build_design, check_rank, control_level, group_column
from kqfold.statistics.permutation import corrected_p
from kqfold.statistics.profiles import ProfileTable
from kqfold.statistics.regression import Responses, least_squares
from kqfold.statistics.sample import Sample, tract_means
from kqfold.statistics.settings import Analysis
from kqfold.tables import folded, some

Rows = list[dict[str, Any]]
EVERYONE, PATIENT, CONTROLS = "all", "patient", "controls"


@dataclass(frozen=True, eq=False)
class Outcome:
    tracts: Rows
    nodes: Rows
    sample: Sample  # those who were analysed
    design: Design
    groups: list[str]  # each one's, for the report
    notes: list[str]


def compare_groups(table: ProfileTable, sample: Sample, analysis: Analysis) -> Outcome:
    """Each coefficient but the intercept, at each tract's mean and each node. A term's are corrected together."""
    design = build_design(sample.people, analysis)
    if len(design.names) == 1:
        raise InputError("The formula has no predictor left. Give one, as in fa ~ group.")
    check_rank(design)
    families = [np.flatnonzero(np.array(design.terms) == term).tolist() for term in dict.fromkeys(design.terms[1:])]
    results = []
    for values, edges, places in _levels(table, sample):
        responses = Responses.of(values)
        fit = least_squares(design.matrix, responses)
        columns = {
            "estimate": fit.estimates,
            "ci_low": fit.estimates - fit.margins,
            "ci_high": fit.estimates + fit.margins,
            "effect_size": fit.estimates * design.units[:, None] / fit.sigma,
            "n": np.broadcast_to(responses.counts, fit.estimates.shape),
            "t": fit.t,
            "p": fit.p_value(fit.t),
            "p_corrected": corrected_p(
                design.matrix, families, responses, fit, edges, analysis.permutations, analysis.seed
            ),
        }
        results.append(
            [
                row
                for index, term in enumerate(design.names[1:], 1)
                for row in _rows(
                    [place | {"term": term} for place in places], {k: v[index] for k, v in columns.items()}
                )
            ]
        )
    group = group_column(sample.people, analysis)
    group = group if group in design.levels else next(iter(design.levels), None)
    groups = [row[group] for row in sample.people] if group else [EVERYONE] * len(sample.people)
    notes = [f"The reference level of {name} is {levels[0]}." for name, levels in design.levels.items()]
    return Outcome(results[0], results[1], sample, design, as_levels("", groups, {})[0], notes)


def compare_patient(table: ProfileTable, sample: Sample, analysis: Analysis) -> Outcome:
    """The patient's departure from the controls' regression on the covariates (Crawford and Garthwaite, 2006).

    Its t statistic allows for the controls' number and the patient's leverage. `z` is the normal score of the same p,
    and `p_corrected` is Bonferroni's, since one patient gives nothing to permute.
    """
    is_patient = np.array([row["subject"] == analysis.patient for row in sample.people])
    chosen, who = np.ones(len(is_patient), bool), "everyone else"
    if group := group_column(sample.people, analysis):
        cells = [row.get(group, "") for row in sample.people]
        if not (level := folded(analysis.reference.get(group, "")) or control_level(cells)):
            raise InputError(
                f"Which {group} are the controls? Name one of {some(sorted(set(cells)))} with --reference {group}=NAME."
            )
        chosen, who = is_patient | (np.array(list(map(folded, cells))) == level), f"those whose {group} is {level}"
    sample, is_patient = sample.select(chosen), is_patient[chosen]
    design = build_design(sample.people, analysis, without=group)
    check_rank(design, ~is_patient)
    results = []
    for values, _, places in _levels(table, sample):
        responses = Responses.of(values[~is_patient])
        fit, own = least_squares(design.matrix[~is_patient], responses), values[is_patient][0]
        expected, t = fit.deviation(design.matrix[is_patient][0], own)
        p = fit.p_value(t)
        columns = {"value": own, "expected": expected, "z": -np.sign(t) * special.ndtri(p.clip(1e-300) / 2)}
        columns |= {"n": responses.counts, "p": p, "p_corrected": np.minimum(p * np.isfinite(p).sum(), 1)}
        results.append(_rows(places, columns))
    groups = [PATIENT if flag else CONTROLS for flag in is_patient]
    notes = [f"The patient is {analysis.patient}. The {len(groups) - 1} controls are {who}."]
    return Outcome(results[0], results[1], sample, design, groups, notes)


def _levels(table: ProfileTable, sample: Sample) -> list[tuple[np.ndarray, np.ndarray, Rows]]:
    """For the tracts' means, and then the nodes: the (n, V) values, each tract's edges, and what each column is."""
    tracts = np.repeat(table.tracts, np.diff(table.edges)).tolist()
    nodes = [{"tract": tract, "node": node} for tract, node in zip(tracts, table.nodes.tolist(), strict=True)]
    means = tract_means(sample.values, table.edges)
    return [
        (means, np.arange(len(table.tracts) + 1), [{"tract": tract} for tract in table.tracts]),
        (sample.values, table.edges, nodes),
    ]


def _rows(places: Sequence[dict[str, Any]], columns: dict[str, np.ndarray]) -> Rows:
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [place | dict(zip(columns, row, strict=True)) for place, row in zip(places, values, strict=True)]
