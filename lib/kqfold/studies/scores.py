"""The long table of scores that every study ends in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kqfold.tables import write_table

COLUMNS = ("study", "data", "condition", "method", "subject", "metric", "value")
POOLED = "pooled"  # in place of a subject


@dataclass(frozen=True)
class Score:
    """How the report shows a metric."""

    heading: str
    digits: int = 3
    higher_is_better: bool = False


def metric_rows(condition: str, method: str, subject: str, values: Mapping[str, object]) -> list[dict[str, object]]:
    """A row of metrics.tsv for each of `values`, which are by metric."""
    shared: dict[str, object] = {"condition": condition, "method": method, "subject": subject}
    return [shared | {"metric": metric, "value": value} for metric, value in values.items()]


def write_metrics(path: Path, study: str, simulated: bool, rows: Iterable[Mapping[str, object]]) -> None:
    """Each row has a condition, method, subject, metric and value. `simulated` is said of the scored subjects."""
    shared = {"study": study, "data": "simulated" if simulated else "real"}
    write_table(path, (shared | dict(row) for row in rows), COLUMNS)
