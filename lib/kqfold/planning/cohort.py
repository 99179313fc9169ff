"""The scores of a cohort's pilot scans together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kqfold.planning.choice import Rows, Tolerance, is_within
from kqfold.planning.settings import SCORES

_AVERAGED = {"scan_time_s", "time_share", "sure_fibres", *SCORES, *(f"{name}_noise" for name in SCORES)}


def pooled(scans: Mapping[str, Rows], tolerance: Tolerance) -> tuple[list[dict[str, Any]], list[str]]:
    """Means over the scans of each protocol and method, and the protocols left out because a scan has no such score.

    A mean over other scans would not compare with the rest. `scans_within` counts those that meet the tolerance alone.
    """
    groups: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for row in (row for rows in scans.values() for row in rows if "acc" in row):
        groups.setdefault((row["protocol"], row["method"]), []).append(row)
    means = [
        {key: _mean(rows, key) if key in _AVERAGED else value for key, value in rows[0].items()}
        | {"crossings": sum(row["crossings"] for row in rows), "scans": len(rows)}
        | {"scans_within": sum(is_within(row, tolerance) for row in rows) if tolerance else None}
        for rows in groups.values()
        if len(rows) == len(scans)
    ]
    partial = [f"{protocol} with {method}" for (protocol, method), rows in groups.items() if len(rows) < len(scans)]
    return sorted(means, key=lambda row: row["time_share"]), partial


def _mean(rows: Rows, key: str) -> float:
    """JSON holds a score that did not apply as null."""
    values = [row[key] for row in rows if row[key] is not None]
    return float(np.mean(values)) if values else np.nan
