"""The page of a statistical analysis: what was found, who was compared, and each tract's profiles."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from markupsafe import Markup
from scipy import special

from kqfold.report.page import image, new_figure, render
from kqfold.statistics.analyse import EVERYONE, Outcome, Rows
from kqfold.statistics.profiles import ProfileTable
from kqfold.statistics.sample import mean_of_present
from kqfold.statistics.settings import Analysis

ALPHA = 0.05
_ACROSS = 4  # panels
_MOST_PANELS = 120


def statistics_section(
    outcome: Outcome,
    table: ProfileTable,
    analysis: Analysis,
    by_group: Rows,
    warnings: Sequence[str],
    notes: Sequence[str],
    origin: Mapping[str, Any],
) -> Markup:
    """`origin` is the sidecar of one of the scans, if kqfold made the profiles."""
    term = outcome.tracts[0].get("term")
    levels = outcome.design.levels.values()
    shown = (
        [row["term"] for row in outcome.tracts if any(f"[T.{g}]" in row["term"] for g in set(outcome.groups))]
        if term
        else []
    )
    marked = {name for name in shown if ":" not in name} or {term}
    return render(
        "statistics.html",
        analysis=analysis,
        warnings=warnings,
        notes=notes,
        found=findings(outcome),
        by_group=by_group,
        means=[_shown(row) for row in outcome.tracts],
        profiles=_draw(outcome, table, analysis, marked, levels and next(iter(levels))),
        marked=sorted(filter(None, marked)),
        has_groups=set(outcome.groups) != {EVERYONE},
        origin=origin,
        tracts=len(table.tracts),
        people=len(outcome.groups),
    )


def findings(outcome: Outcome) -> list[str]:
    """A line for each tract and term whose mean or nodes have a corrected p under ALPHA."""
    stretches: dict[tuple[str, str | None], list[str]] = {}
    for (tract, term, sign), run in groupby(outcome.nodes, lambda row: (row["tract"], row.get("term"), _sign(row))):
        if sign:
            nodes = [row["node"] for row in run]
            span = f"nodes {nodes[0]} to {nodes[-1]}" if len(nodes) > 1 else f"node {nodes[0]}"
            stretches.setdefault((tract, term), []).append(f"{sign} at {span}")
    lines = []
    for row in outcome.tracts:
        size = f"effect size {row['effect_size']:.2f}" if "term" in row else f"z {row['z']:.1f}"
        parts = [f"{_sign(row)} in its mean ({size}, corrected p {row['p_corrected']:.2g})"] * bool(_sign(row))
        if parts := parts + stretches.get((row["tract"], row.get("term")), []):
            lines.append(", ".join(filter(None, [row["tract"], row.get("term")])) + f": {'; '.join(parts)}.")
    return lines


def _sign(row: Mapping[str, Any]) -> str:
    return ("higher" if row.get("estimate", row.get("z")) > 0 else "lower") if row["p_corrected"] < ALPHA else ""


def _shown(row: Mapping[str, Any]) -> dict[str, object]:
    return {key: f"{value:.3g}".replace("nan", "") if isinstance(value, float) else value for key, value in row.items()}


def _draw(outcome: Outcome, table: ProfileTable, analysis: Analysis, marked: set[Any], order: Any) -> Markup:
    """A panel for each tract: the groups' profiles, or else the patient's z-scores, or the first term's estimates."""
    tracts = table.tracts[:_MOST_PANELS]
    across, groups = min(_ACROSS, len(tracts)), np.array(outcome.groups)
    down = -(-len(tracts) // across)
    figure = new_figure(10.5, 0.5 + down * (1.7 if across > 2 else 3))
    panels = figure.subplots(down, across, squeeze=False).ravel()
    for panel in panels[len(tracts) :]:
        panel.set_visible(False)
    names = sorted(set(outcome.groups), key=lambda name: (name != (order or [""])[0], name))
    for panel, tract, start, stop in zip(panels, tracts, table.edges, table.edges[1:], strict=False):
        nodes = table.nodes[start:stop]
        rows = [row for row in outcome.nodes if row["tract"] == tract and row.get("term") in marked]
        if analysis.patient:
            panel.axhspan(-1.96, 1.96, color="C0", alpha=0.15, lw=0, label="95% of controls")
            panel.plot(nodes, [row["z"] for row in rows], color="C1", label=f"z of {analysis.patient}")
        elif names == [EVERYONE]:
            estimate, low, high = ([row[key] for row in rows] for key in ("estimate", "ci_low", "ci_high"))
            panel.axhline(0, color="0.6", lw=0.5)
            panel.plot(nodes, estimate, label=rows[0]["term"])
            panel.fill_between(nodes, low, high, alpha=0.25, lw=0)
        else:
            for name in names:
                mean, margin = _mean_and_margin(outcome.sample.values[groups == name, start:stop].T)
                [line] = panel.plot(nodes, mean, lw=1.2, label=f" {name} ({(groups == name).sum()})")
                panel.fill_between(nodes, mean - margin, mean + margin, color=line.get_color(), alpha=0.22, lw=0)
        is_marked = np.isin(nodes, [row["node"] for row in rows if _sign(row)])
        bounds = np.flatnonzero(np.diff(is_marked, prepend=False, append=False)).reshape(-1, 2) + nodes[0] - 0.5
        for low_node, high_node in bounds:
            panel.axvspan(low_node, high_node, color="gold", alpha=0.35, lw=0, zorder=0)
        panel.set_title(tract, fontsize=9)
        panel.locator_params(nbins=4)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    figure.supxlabel("node", fontsize=9)
    figure.supylabel(analysis.measure, fontsize=9)
    return image(figure, f"{analysis.measure} along each tract")


def _mean_and_margin(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(V, n) with gaps -> (V,) means, and half the width of their 95% intervals."""
    mean, freedom = mean_of_present(values, 0), np.isfinite(values).sum(axis=1) - 1
    variance = mean_of_present((values - mean[:, None]) ** 2, 0) / freedom.clip(1)
    return mean, np.sqrt(variance) * special.stdtrit(freedom, 0.975)
