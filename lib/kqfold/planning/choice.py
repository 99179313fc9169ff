"""From scores to an answer: the shortest protocol within a tolerance, and where the reference limits it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kqfold.planning.scores import limited_by_noise
from kqfold.planning.settings import SCORES
from kqfold.tables import some

Rows = Sequence[Mapping[str, Any]]
Tolerance = Mapping[str, float]


def _margin(name: str, value: float | None, limit: float) -> float:
    """How far a score is on the right side of its limit. One that is missing never is."""
    if value is None or np.isnan(value):
        return -np.inf
    return value - limit if SCORES[name].higher_is_better else limit - value


def is_within(row: Mapping[str, Any], tolerance: Tolerance) -> bool:
    """Whether a row of protocols.tsv meets every limit."""
    return all(_margin(name, row.get(name), limit) >= 0 for name, limit in tolerance.items())


def judged(rows: Rows, tolerance: Tolerance) -> list[dict[str, Any]]:
    """The rows with the columns `within_tolerance` and `limited_by_noise`."""
    return [
        {
            **row,
            "within_tolerance": ("yes" if is_within(row, tolerance) else "no") if tolerance else None,
            "limited_by_noise": " ".join(limited_by_noise(row)) or "none",
        }
        for row in rows
    ]


def shortest(rows: Rows, tolerance: Tolerance) -> Mapping[str, Any] | None:
    """The shortest row within the tolerance. Of equally short ones, that with the most room on its tightest limit."""

    def rank(row: Mapping[str, Any]) -> tuple[float, float]:
        room = min(_margin(name, row[name], limit) / (limit or 1) for name, limit in tolerance.items())
        return row["time_share"], -room

    return min((row for row in rows if tolerance and is_within(row, tolerance)), key=rank, default=None)


def choices(rows: Rows, tolerance: Tolerance) -> dict[str, str | None]:
    """Each method's shortest protocol within the tolerance, of those that any scanner can run: all of k-space."""
    found = {method: shortest(_full_k(own), tolerance) for method, own in _by_method(rows).items()}
    return {method: row["protocol"] if row else None for method, row in found.items()}


def answer(rows: Rows, tolerance: Tolerance) -> list[str]:
    """Sentences for the user."""
    if not tolerance:
        return ["To have the shortest protocol named, give a tolerance, such as fa_error=0.05 or acc=0.7."]
    limits = " and ".join(
        f"{name} at {'least' if SCORES[name].higher_is_better else 'most'} {limit:g}"
        for name, limit in tolerance.items()
    )
    lines = []
    for method, own in _by_method(rows).items():
        best, any_k = shortest(_full_k(own), tolerance), shortest(own, tolerance)
        if best:
            lines.append(f"With {method}, the shortest protocol with {limits} is {_timed(best)}.")
        else:
            lines.append(f"With {method}, no protocol with all of k-space has {limits}.{_nearest(own, tolerance)}")
        if any_k and any_k["k_rate"] < 1:
            lines.append(f"With {method}, {_timed(any_k)} meets it, if a sequence's time falls with its k-space lines.")
    return [*lines, *_beyond_the_reference(rows, tolerance)]


def noise_notes(rows: Rows) -> list[str]:
    """For each score that the reference's noise limits, a sentence that says where."""
    lines = []
    for name in SCORES:
        limited = (row for row in rows if name in limited_by_noise(row))
        if where := some((f"{row['protocol']} with {row['method']}" for row in limited), 3):
            cause = (
                "The reference has too few sure crossings for"
                if name == "resolved"
                else "The reference's own noise limits"
            )
            lines.append(f"{cause} {name}, for {where}.")
    return lines


def _beyond_the_reference(rows: Rows, tolerance: Tolerance) -> list[str]:
    lines = []
    for name, limit in tolerance.items():
        floors = {row["protocol"]: row[f"{name}_noise"] for row in rows if f"{name}_noise" in row}
        if beyond := [protocol for protocol, floor in floors.items() if _margin(name, floor, limit) < 0]:
            lines.append(
                f"Warning: this pilot can't show {name} of {limit:g} for {some(beyond, 4)}: the reference's own noise "
                "is worse than that. Loosen the tolerance, or acquire a denser pilot."
            )
    return lines


def _by_method(rows: Rows) -> dict[str, Rows]:
    return {row["method"]: [each for each in rows if each["method"] == row["method"]] for row in rows}


def _full_k(rows: Rows) -> Rows:
    return [row for row in rows if row["k_rate"] == 1]


def _timed(row: Mapping[str, Any]) -> str:
    minutes, seconds = divmod(round(row["scan_time_s"]), 60)
    return f"{row['protocol']} ({minutes} min {seconds} s, {row['time_share']:.0%} of the pilot)"


def _nearest(rows: Rows, tolerance: Tolerance) -> str:
    said = ""
    for name, limit in tolerance.items():
        margins = [_margin(name, row.get(name), limit) for row in _full_k(rows)]
        if np.isfinite(max(margins, default=np.inf)):
            best = _full_k(rows)[int(np.argmax(margins))]
            said += f" The best {name} is {best[name]:.3f}, by {best['protocol']}."
    return said
