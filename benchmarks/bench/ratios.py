"""kqfold beside its peers, on the same threads."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarks.bench.commands import run_command
from benchmarks.bench.session import ROOT, Failed, Result, Session

from kqfold.data.images import open_image, write_image
from kqfold.data.read import read_header, read_mask

PEERS = {"hcp": ("fod", 12), "real": ("reconstruct", 5)}  # by scan: the command, and the ratio that it should reach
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


def peers(session: Session, scan: str) -> None:
    """File to file. MRtrix3 is given the mask that kqfold used, and for a single shell fits two tissues as it does."""
    (command, target), files, folder = PEERS[scan], session.scan(scan).found(), session.scratch(scan, "peers")
    ours = session.once("peers", scan, f"kqfold {command}", lambda: run_command(session, command, scan))
    mask = files.mask or session.scratch(scan, command) / "mask.nii.gz"
    table = ["-grad", files.grad] if files.grad else ["-fslgrad", files.bvec, files.bval]
    options = [*table, "-nthreads", session.threads, "-force", "-quiet"]
    words = ["dwi2response", "dhollander", files.dwi, "wm.txt", "gm.txt", "csf.txt", "-mask", mask, *options]
    responses = session.once("peers", scan, "dwi2response", lambda: session.run(f"dwi2response, {scan}", words, folder))
    tissues = ("wm", "gm", "csf") if len(read_header(files)[1].shells) > 2 else ("wm", "csf")
    pairs = [name for tissue in tissues for name in (f"{tissue}.txt", f"{tissue}.nii.gz")]

    def dwi2fod(share: float) -> Result:
        words = ["dwi2fod", "msmt_csd", files.dwi, *pairs, "-mask", _thinned(mask, share, folder), *options]
        row = f"dwi2fod on {100 * share:g}% of the mask"
        return session.once("peers", scan, row, lambda: session.run(f"{row}, {scan}", words, folder))

    fods = dwi2fod(session.share)
    if session.share < 1:
        fods = extrapolated(dwi2fod(session.share / 10), fods, session.share / 10, session.share)
    crowded = ours.crowded or responses.crowded or fods.crowded
    clock = "processor" if crowded else "seconds"
    ratio = (getattr(responses, clock) + getattr(fods, clock)) / getattr(ours, clock)
    verdict = Result(ratio=ratio, target=target, crowded=crowded, extrapolated=fods.extrapolated)
    rows = {"dwi2fod": fods, f"kqfold {command} against dwi2response and dwi2fod": verdict}
    session.keep("peers", scan, session.results()["peers"][scan] | rows)


def extrapolated(few: Result, more: Result, small: float, large: float) -> Result:
    """The time of the whole mask, on the line through the times of a small and a large share of it."""
    reach = (1 - large) / (large - small)
    seconds = more.seconds + reach * (more.seconds - few.seconds)
    processor = more.processor + reach * (more.processor - few.processor)
    return replace(more, seconds=seconds, processor=processor, crowded=few.crowded or more.crowded, extrapolated=True)


def _thinned(path: Path, share: float, folder: Path) -> Path:
    grid = open_image(path).grid
    mask = read_mask(path, grid)[0]
    mask[mask] = np.random.default_rng(0).permutation(mask.sum()) < share * mask.sum()
    write_image(folder / "share.nii.gz", mask, grid)
    return folder / "share.nii.gz"
