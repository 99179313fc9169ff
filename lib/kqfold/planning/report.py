"""The section of a page that draws each error against scan time."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from kqfold.planning.choice import Rows, Tolerance, answer, choices, noise_notes
from kqfold.planning.scores import limited_by_noise
from kqfold.planning.settings import SCORES
from kqfold.report.page import image, new_figure, render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 3
_MARKERS = "osD^v<>ph"  # one for each choice of shells
_NOISE_COLOUR = "0.55"


def plan_section(
    title: str, rows: Rows, tolerance: Tolerance, notes: Sequence[str], simulated: bool | None = None
) -> Markup:
    """`rows` are those of protocols.tsv. `simulated` is None where the scans' origin is not known."""
    scored = [row for row in rows if "acc" in row]
    names = [name for name in SCORES if any(name in row for row in scored)]
    chosen = choices(rows, tolerance)
    table = [
        {
            "row": row,
            "is_chosen": chosen[row["method"]] == row["protocol"],
            "scores": [(row[name], name in limited_by_noise(row)) for name in names],
        }
        for row in scored
    ]
    return render(
        "plan.html",
        title=title,
        simulated=simulated,
        answer=answer(rows, tolerance) if scored else [],
        limits=noise_notes(rows),
        notes=notes,
        figure=_curves(scored, names, tolerance) if scored else None,
        headings=[SCORES[name].heading for name in names],
        table=table,
        refused=[row for row in rows if "acc" not in row],
    )


def _curves(rows: Rows, names: Sequence[str], tolerance: Tolerance) -> Markup:
    """A panel for each score, and the legend in the next."""
    from matplotlib.lines import Line2D

    height = len(names) // _COLUMNS + 1
    figure = new_figure(10, 2.7 * height)
    panels = figure.subplots(height, _COLUMNS).ravel()
    colours = {method: f"C{index}" for index, method in enumerate(dict.fromkeys(row["method"] for row in rows))}
    shells = dict.fromkeys(row["shells"] for row in rows)
    markers = {each: _MARKERS[index % len(_MARKERS)] for index, each in enumerate(shells)}
    for panel, name in zip(panels, names, strict=False):
        _draw(panel, name, rows, colours, markers)
        if name in tolerance:
            panel.axhline(tolerance[name], color="C3", linestyle="--", linewidth=1)
    keys: dict[str, dict[str, Any]] = {method: {"color": colour} for method, colour in colours.items()}
    keys |= {f"b = {each}": {"color": "k", "marker": marker, "linestyle": ""} for each, marker in markers.items()}
    if any(row["k_rate"] < 1 for row in rows):
        keys["part of k-space"] = {"color": "k", "marker": "o", "markerfacecolor": "w", "linestyle": ":"}
    keys["the reference's noise"] = {"color": _NOISE_COLOUR, "linewidth": 3, "alpha": 0.5}
    keys |= {"tolerance": {"color": "C3", "linestyle": "--"}} if tolerance else {}
    for panel in panels[len(names) :]:
        panel.axis("off")
    panels[len(names)].legend([Line2D([], [], **style) for style in keys.values()], keys, loc="center", frameon=False)
    return image(figure, "Each score against scan time")


def _draw(panel: "Axes", name: str, rows: Rows, colours: Mapping[str, str], markers: Mapping[str, str]) -> None:
    def line(own: Rows, column: str, markersize: int = 4, **style: Any) -> None:
        values = np.array([row.get(column) for row in own], float)
        panel.plot([row["scan_time_s"] / 60 for row in own], values, markersize=markersize, **style)

    for shells, marker in markers.items():
        for index, (method, colour) in enumerate(colours.items()):
            size = 4 if index else 7  # so that two methods with one score both show
            style: dict[str, Any] = {"color": colour, "marker": marker, "linewidth": 1, "markersize": size}
            own = [row for row in rows if (row["shells"], row["method"]) == (shells, method)]
            full, reduced = ([row for row in own if (row["k_rate"] == 1) == flag] for flag in (True, False))
            line(full, name, **style)
            line(reduced, name, **style, markerfacecolor="w", linestyle=":")
        floors = {row["protocol"]: row for row in rows if row["shells"] == shells and row["k_rate"] == 1}
        line(list(floors.values()), f"{name}_noise", color=_NOISE_COLOUR, marker=marker, linewidth=3, alpha=0.5)
    better = "higher" if SCORES[name].higher_is_better else "lower"
    panel.set(title=f"{SCORES[name].heading} ({better} is better)", xlabel="scan time, minutes", ylabel=name)
    panel.title.set_fontsize(9)
    panel.set_xlim(left=0)
    if not SCORES[name].higher_is_better:
        panel.set_ylim(bottom=0)
