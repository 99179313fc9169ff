"""A classification study's section of the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from kqfold.metrics.classification import roc
from kqfold.report.page import image, new_figure, render
from kqfold.studies.classify.confounds import WARNING_P, Difference, compare_groups, confound_warning
from kqfold.studies.classify.evaluate import Estimate, Results
from kqfold.studies.classify.predict import NOTICE
from kqfold.studies.classify.settings import BASELINE, COVARIATES
from kqfold.studies.comparison import Comparison

SCHEMES = {
    "cv": "cross-validation",
    "60/40": "60/40 split",
    "90/10": "90/10 split",
    "sites": "leave one site out",
    "external": "test cohort",
}
COLUMNS = 3  # of plots


def classify_section(
    name: str,
    runs: Results,
    comparison: Comparison,
    rows: Sequence[Mapping[str, Any]],
    simulated: tuple[bool, bool],
    tracts: Markup | None = None,
) -> Markup:
    """`simulated` is said of the cohort and of the test cohort. `tracts` is the section on extraction."""
    results = runs.by_method()
    study, about = results.study, results.dataset.about
    main, primary = study.splits[0], study.primary_name
    own = [person for person in results.people if not person.external]
    groups = compare_groups(results.dataset)
    drivers = {method: found for method in results.outcomes if (found := results.drivers(method))}
    cells = {
        scheme: {method: _score_row(results, method, scheme) for method in results.outcomes}
        for scheme in results.schemes
    }
    return render(
        "classify/report.html",
        name=name,
        notice=NOTICE,
        simulated=simulated,
        study=study,
        about=about,
        shape=results.dataset.shape,
        counts=[sum(person.patient is patient for person in own) for patient in (True, False)],
        main=SCHEMES[main],
        headline=cells[main][primary],
        baseline=cells[main].get(BASELINE) if primary != BASELINE else None,
        external=cells.get("external", {}).get(primary),
        unranked=comparison.unranked,
        tables={SCHEMES[scheme]: comparison.table(rows, scheme, ["auc"], "scan", cells[scheme]) for scheme in cells},
        training=comparison.curves(),
        chance=[
            {"method": method} | dict(zip(("mean AUC", "highest AUC", "p"), chance.values(), strict=True))
            for method in results.outcomes
            if (chance := runs.permutation_test(method))
        ],
        confound_warning=confound_warning(results.dataset),
        groups=_group_rows(groups),
        test_groups=_group_rows(compare_groups(results.dataset, external=True)),
        suspects=[each.name for each in groups if each.p < WARNING_P],
        confounded=COVARIATES in results.outcomes and results.scores(COVARIATES, main)["auc"][1] > 0.5,
        curves=_draw_curves(results),
        leaders=[_strongest_tract(method, about.tracts, *found) for method, found in drivers.items()],
        drivers=_draw_drivers(about.tracts, drivers) if drivers else None,
        tracts=tracts,
    )


def _group_rows(groups: Sequence[Difference]) -> list[dict[str, object]]:
    return [
        {"": each.name, "patients": each.patients, "controls": each.controls, "AUC alone": each.auc, "p": each.p}
        for each in groups
    ]


def _interval(estimate: Estimate | None, sign: str = "") -> str | None:
    return estimate and "{:{s}.2f} ({:{s}.2f}\xa0to\xa0{:{s}.2f})".format(*estimate, s=sign)


def _score_row(results: Results, method: str, scheme: str) -> dict[str, object]:
    scores = results.scores(method, scheme)
    return {
        "method": method + " (primary)" * (method == results.study.primary_name),
        "people": len(results.tested(method, scheme)[0]),
        "accuracy": _interval(scores["accuracy"]),
        "AUC": _interval(scores["auc"]),
        "sensitivity": scores["sensitivity"][0],
        "specificity": scores["specificity"][0],
        f"AUC less {BASELINE}'s": _interval(scores.get("auc_gain"), "+") or "",
    }


def _strongest_tract(method: str, tracts: list[str], shares: np.ndarray, intervals: np.ndarray) -> dict[str, object]:
    """A method's strongest tract, and whether it stands clear of zero."""
    totals = shares.sum(1)
    best = int(totals.argmax())
    return {
        "method": method,
        "strongest tract": tracts[best] if intervals[best, 0] > 0 else f"none clear of zero ({tracts[best]})",
        "its part of the gap": _interval((totals[best], *intervals[best])),
        "peak position": int(shares[best].argmax()) + 1,
        "whole gap in log odds": float(totals.sum()),
    }


def _draw_curves(results: Results) -> Markup:
    schemes = results.schemes
    rows = -(-len(schemes) // COLUMNS)
    figure = new_figure(3.0 * min(len(schemes), COLUMNS) + 1.6, 3.1 * rows)
    for index, scheme in enumerate(schemes):
        axis = figure.add_subplot(rows, min(len(schemes), COLUMNS), index + 1)
        axis.plot([0, 1], [0, 1], ":", color="grey", lw=0.8)
        for method in results.outcomes:
            width = 2.4 if method == results.study.primary_name else 1.1
            false, true = roc(*results.tested(method, scheme)[:2])
            axis.plot(false, true, "k--" if method == BASELINE else "-", lw=width, label=method)
        axis.set(title=SCHEMES[scheme], xlabel="1 - specificity", ylabel="sensitivity", aspect="equal")
    figure.legend(*axis.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return image(figure, "ROC curves")


def _draw_drivers(tracts: list[str], drivers: dict[str, tuple[np.ndarray, np.ndarray]]) -> Markup:
    rows, columns = -(-len(drivers) // COLUMNS), min(len(drivers), COLUMNS)
    figure = new_figure(2.9 * columns + 1.6, rows * (0.8 + 0.16 * max(len(tracts), 4)))
    for index, (method, (shares, _)) in enumerate(drivers.items()):
        axis = figure.add_subplot(rows, columns, index + 1)
        limit = np.abs(shares).max() or 1
        extent = 0.5, shares.shape[1] + 0.5, len(tracts) - 0.5, -0.5
        shown = axis.imshow(shares, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", extent=extent)
        axis.set_yticks(range(len(tracts)), tracts if index % columns == 0 else [""] * len(tracts), fontsize=8)
        axis.set(title=method, xlabel="position")
        figure.colorbar(shown, ax=axis, pad=0.02)
    return image(figure, "Each position's part in the decision")
