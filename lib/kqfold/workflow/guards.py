"""What stops a run before any job, although its config is valid."""

from kqfold.errors import InputError
from kqfold.methods.trust import check_trusted
from kqfold.studies.scores import COLUMNS
from kqfold.workflow.folders import RESULTS
from kqfold.workflow.leakage import check_copies, check_starts
from kqfold.workflow.plan import Plan

# Another analysis could well have left these names. Each of kqfold's own holds its mark within the first bytes.
_MARKS = {"report.html": "<title>kqfold report</title>", "metrics.tsv": "\t".join(COLUMNS)}
_FIRST_BYTES = 1000


def check_run(plan: Plan, dry_run: bool = False) -> None:
    """Refuse a run that would replace another program's results, import untrusted code, or test on training data."""
    _check_own_results()
    for applied in plan.applied.values():
        if applied.folder:
            check_trusted(applied.folder, applied.task, applied.method)
    check_starts(plan)
    check_copies(plan, dry_run)


def _check_own_results() -> None:
    for name, mark in _MARKS.items():
        if (path := RESULTS / name).is_file():
            with path.open("rb") as file:
                if mark.encode() not in file.read(_FIRST_BYTES):
                    raise InputError(f"The run would replace {path}, which is not kqfold's. Move it, or run elsewhere.")
