"""Where a run writes."""

from pathlib import Path

RESULTS = Path("results")
RECORDS = RESULTS / "records"
LOGS = RESULTS / "logs"
SET_ASIDE = RESULTS / "set_aside.tsv"
REMOVED = Path("results-removed")


def is_result(path: Path | str | None) -> bool:
    """Whether a path is one that the run makes, and not one of the user's."""
    return str(path).startswith(f"{RESULTS}/")
