"""kqfold's kernels beside their peers, on the same threads."""

import re
import sys

from benchmarks.bench.session import ROOT, Failed, Result, Session

SCRIPTS = ("csd", "denoise", "volterra", "spd", "pcconv")
RATIO = re.compile(r"^(.+): ([\d.]+) times \(target (\d+)\)", re.MULTILINE)


def kernels(session: Session, script: str) -> None:
    """These scripts time both sides themselves."""
    if session.file("kernels", script).exists():
        return
    name = f"benchmarks/{script}.py"
    whole = session.run(name, [sys.executable, ROOT / name, "--threads", session.threads])
    if not (found := RATIO.findall(session.log(name).read_text())):
        raise Failed(f"{name} printed no ratio: see {session.log(name)}.")
    ratios = {row: Result(ratio=float(ratio), target=float(aim), crowded=whole.crowded) for row, ratio, aim in found}
    session.keep("kernels", script, ratios)
