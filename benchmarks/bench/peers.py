"""kqfold's commands beside MRtrix3's, file to file, on the same threads."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarks.bench.commands import run_command
from benchmarks.bench.session import Result, Session, compared

from kqfold.bundles.load import load_bundle_atlas
from kqfold.data.grid import Grid
from kqfold.data.images import open_image, write_image
from kqfold.data.read import read_header, read_mask
from kqfold.tables import read_table

PEERS = {"hcp": ("fod", 12), "real": ("reconstruct", 20)}  # by scan: the command, and the ratio that it should reach
WHOLE_PATH_TARGET = 10
IN_MEMORY = "/dev/shm"  # on a slow disk, dwi2response spends most of its time on scratch files
SAMPLED = ("fa", "md", "fibre_density", "free_water")  # the maps that bundles.tsv has


def peers(session: Session, scan: str) -> None:
    """MRtrix3 is given the mask that kqfold used, and for a single shell fits two tissues as it does."""
    (command, target), files, folder = PEERS[scan], session.scan(scan).found(), session.scratch(scan, "peers")
    ours = session.once("peers", scan, f"kqfold {command}", lambda: run_command(session, command, scan))
    mask = files.mask or session.scratch(scan, command) / "mask.nii.gz"
    table = ["-grad", files.grad] if files.grad else ["-fslgrad", files.bvec, files.bval]
    words = [files.dwi, "wm.txt", "gm.txt", "csf.txt", "-mask", mask, *table, "-scratch", IN_MEMORY]
    responses = _mrtrix(session, scan, "dwi2response dhollander", *words)
    tissues = ("wm", "gm", "csf") if len(read_header(files)[1].shells) > 2 else ("wm", "csf")
    pairs = [name for tissue in tissues for name in (f"{tissue}.txt", f"{tissue}.nii.gz")]

    def dwi2fod(share: float) -> Result:
        words = [files.dwi, *pairs, "-mask", _thinned(mask, share, folder), *table]
        return _mrtrix(session, scan, "dwi2fod msmt_csd", *words, note=f" on {100 * share:g}% of the mask")

    fods = _whole(dwi2fod, session.share)
    rows = {"dwi2fod msmt_csd": fods, f"kqfold {command} against MRtrix3": compared([responses, fods], ours, target)}
    if scan == "real":
        rows |= _to_bundles(session, scan, [responses, fods])
    session.keep("peers", scan, session.results()["peers"][scan] | rows)


def _to_bundles(session: Session, scan: str, so_far: list[Result]) -> dict[str, Result]:
    """The rest of the way, on kqfold's FODs and maps. MRtrix3 keeps every streamline: it need not find any bundle."""
    ours = session.once("peers", scan, "kqfold bundles", lambda: run_command(session, "bundles", scan))
    out, folder = session.scratch(scan, "bundles"), session.scratch(scan, "peers")
    count = sum(int(row.get("streamlines") or 0) for row in read_table(out / "bundles.tsv"))
    template = load_bundle_atlas(session.tracking(scan)).template
    grid = Grid.of(template.data.shape, template.affine)
    write_image(folder / "template.nii.gz", np.asarray(template.data, "f4"), grid)
    warps = ["-nl_warp", "there.mif", "back.mif"]
    registration = _mrtrix(session, scan, "mrregister", out / "fa.nii.gz", "template.nii.gz", *warps)

    def tckgen(share: float) -> Result:
        wanted, mask = round(share * count), out / "mask.nii.gz"
        words = [out / "wm_fod.nii.gz", "all.tck", "-seed_image", mask, "-mask", mask, "-select", wanted]
        return _mrtrix(session, scan, "tckgen", *words, note=f" of {wanted:,} streamlines")

    steps = {"tckgen": _whole(tckgen, session.share)}
    if not (folder / "bundles.tck").exists():
        session.run("tckedit", ["tckedit", *out.glob("*.tck"), "bundles.tck", "-quiet"], folder)
    sampling = [
        _mrtrix(
            session,
            scan,
            "tcksample",
            "bundles.tck",
            out / f"{name}.nii.gz",
            f"{name}.txt",
            "-stat_tck",
            "mean",
            note=f" of {name}",
        )
        for name in SAMPLED
    ]
    theirs = [*so_far, registration, *steps.values(), *sampling]
    return steps | {"kqfold bundles against MRtrix3": compared(theirs, ours, WHOLE_PATH_TARGET)}


def _mrtrix(session: Session, scan: str, program: str, *arguments: object, note: str = "") -> Result:
    words = [*program.split(), *arguments, "-nthreads", session.threads, "-force", "-quiet"]
    row, folder = program + note, session.scratch(scan, "peers")
    return session.once("peers", scan, row, lambda: session.run(f"{row}, {scan}", words, folder))


def _whole(run: Callable[[float], Result], share: float) -> Result:
    return run(1) if share == 1 else extrapolated(run(share / 10), run(share), share / 10, share)


def extrapolated(few: Result, more: Result, small: float, large: float) -> Result:
    """The time of the whole job, on the line through the times of a small and a large share of it."""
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
