"""What a user waits for beyond the work itself: the workflow around small scans, and the first command."""

import shutil
import sys

import yaml
from benchmarks.bench.commands import run_command
from benchmarks.bench.session import KQFOLD, Result, Session, compared

SCANS_APPLIED = 20
MOST_SLOWER = 1.3  # the workflow's time over one process's
MOST_LONGER = 15  # seconds that the first command may take over the second
IN_ONE_PROCESS = """
import sys
from kqfold.stages.reconstruct import reconstruct
for number, dwi in enumerate(sys.argv[1:]):
    reconstruct(dwi, f"one/{number}", responses="typical")
"""


def apply(session: Session, scan: str) -> None:
    """A cohort under `apply`, against a loop in Python that writes the same files."""
    if session.file("apply", scan).exists():
        return
    folder, scans = session.scratch(scan, "apply"), [session.scan(scan, seed).dwi for seed in range(SCANS_APPLIED)]
    (folder / "scans.tsv").write_text("subject\tdwi\n" + "".join(f"{n}\t{dwi}\n" for n, dwi in enumerate(scans)))
    cohort, application = {"source": "table", "table": "scans.tsv"}, {"cohort": "scans", "model": "kqnet"}
    (folder / "config.yaml").write_text(yaml.safe_dump({"cohorts": {"scans": cohort}, "apply": {"fods": application}}))
    loop = [sys.executable, "-c", IN_ONE_PROCESS]
    session.run(f"compiling, {scan}", [*loop, scans[0]], folder)
    alone = session.run(f"one process, {scan}", [*loop, *scans], folder)
    workflow = session.run(f"apply, {scan}", [KQFOLD, "run", f"--cores={session.threads}"], folder)
    rows = {
        f"{SCANS_APPLIED} scans in one process": alone,
        f"{SCANS_APPLIED} scans under apply": workflow,
        "apply over one process": compared([workflow], alone, most=MOST_SLOWER),
    }
    session.keep("apply", scan, rows)
    shutil.rmtree(folder)


def first(session: Session, scan: str) -> None:
    """`kqfold bundles`, which compiles the most, before and after numba and matplotlib have their caches."""
    if session.file("first", scan).exists():
        return
    caches = session.scratch(scan, "first")
    empty = {name: str(caches / name) for name in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR")}
    cold, warm = (run_command(session, "bundles", scan, **empty) for _ in range(2))
    shutil.rmtree(caches)
    crowded = cold.crowded or warm.crowded
    longer = Result(cold.seconds - warm.seconds, cold.processor - warm.processor, crowded=crowded, most=MOST_LONGER)
    session.keep("first", scan, {"kqfold bundles, first": cold, "kqfold bundles": warm, "first less second": longer})
