"""More directions for one scan, from files to files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from kqfold.data.files import Reading
from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.structural import StructuralFiles, StructuralScan
from kqfold.data.table import MIN_SHELL_VOLUMES, read_scheme
from kqfold.errors import InputError, about
from kqfold.methods.registry import DEFAULT_METHOD, MethodSettings
from kqfold.methods.upsample.base import Upsampler
from kqfold.preprocess.cohort_scan import CohortScan, Source, checked_scan, given_scan
from kqfold.results import Volumes
from kqfold.stages.derivatives import derivatives_or_problem
from kqfold.studies.upsample.targets import DIRECTIONS, MAX_TARGETS, Targets, fill_shells, joined, unmeasured

OUTPUTS = ("dwi.nii.gz", "dwi.bval", "dwi.bvec", "dwi.json")
ENDINGS = {name: f"desc-upsampled_{name}" for name in OUTPUTS} | {"mask.nii.gz": "desc-brain_mask.nii.gz"}
GROUP_VALUES = 230_000_000  # predicted at a time: about 280 volumes of an HCP brain
NO_SIGNAL = {
    "nothing": "predicts nothing",
    "fods": "gives FODs and no signal",
    "noddi": "gives NODDI maps and no signal",
}


def upsample(
    files: Source,
    out: Path,
    model: Path | None,
    targets: Targets,
    reading: Reading,
    device: str = "cpu",
    structural: StructuralFiles | None = None,
) -> tuple[str, ...]:
    """Write the measured volumes, as the quality step leaves them, then the predicted ones, zero outside the mask.

    With no model, kqnet's shipped weights predict them. Returns notes on what was dropped or assumed, and on how the
    request is unlike the model's training.
    """
    return upsample_scan(files, out, model, targets, reading, device, structural).notes


def upsample_scan(
    source: Source,
    out: Path | None,
    model: Path | None,
    targets: Targets,
    reading: Reading,
    device: str,
    structural: StructuralFiles | None = None,
) -> Volumes:
    """The result of `upsample`, saved if there is an `out`."""
    files = given_scan(source)
    inputs = [*files.paths(), *targets.paths(), *(dict(structural).values() if structural else ())]
    output = Volumes.folder(out, inputs)
    shipped = MethodSettings.model_validate(DEFAULT_METHOD)
    method = Upsampler.load(model, device) if model else Upsampler.build(shipped, device)
    if method.gives != "signal":
        raise InputError(f"{model} holds {method.label}, which {NO_SIGNAL[method.gives]}. Name another model.")
    if structural and not method.structural:
        raise InputError(f"{method.label} reads no T1 or T2 image. Leave out --t1w and --t2w.")
    checked = checked_scan(source, reading)
    scan = checked.scan
    wanted, notes = _wanted(files.dwi, targets, reading, scan.grid, scan.gradients)
    if structural:
        from kqfold.studies.upsample.structural import read_structural  # it is slow to import

        scan = StructuralScan.beside(scan, read_structural(structural, scan.mask, scan.grid))
    with about(files.dwi):
        notes = [*checked.notes, *notes, *method.check(scan, wanted)]
    # A group's prediction is written before the next is made, so many targets take no more memory than a few.
    groups = np.array_split(np.arange(len(wanted)), -(-len(wanted) * len(scan.signal) // GROUP_VALUES))

    def volumes() -> Iterator[np.ndarray]:
        yield from checked.whole_volumes()
        for group in groups:
            yield from map(scan.unmask, method.predict(scan, wanted.select(group)).T)

    summary = {"quality": checked.quality.verdict, "measured": str(scan.gradients), "predicted volumes": len(wanted)}
    return Volumes(
        checked=replace(checked, sources=inputs, whole_volumes=volumes),
        notes=tuple(notes),
        inputs=inputs,
        settings={"model": model, "targets": targets, "reading": reading, "device": device},
        entries={
            "Method": method.label,
            "MeasuredVolumes": len(scan.gradients),
            "PredictedVolumes": len(wanted),
            "Summary": summary,
        },
        gradients=joined(scan.gradients, wanted),
    ).saved(output)


def apply_upsample(
    scan: CohortScan, model: Path, targets: Targets, structural: StructuralFiles | None, device: str, sidecar: Path
) -> list[Path]:
    """`upsample` for a scan of a cohort, under BIDS names beside `sidecar`. Returns the files written."""

    def write(folder: Path) -> None:
        upsample(scan, folder, model, targets, scan.reading, device, structural)

    return derivatives_or_problem(scan, write, sidecar, ENDINGS)


def _wanted(
    dwi: Path, targets: Targets, reading: Reading, grid: Grid, measured: Gradients
) -> tuple[Gradients, list[str]]:
    """The volumes to predict."""
    if not (targets.to_bval and targets.to_bvec):
        total = targets.directions or DIRECTIONS
        if not len(wanted := fill_shells(measured, total)):
            raise InputError(
                f"{dwi} has {measured}, so no shell is short of {total} directions. "
                "Ask for more with --directions, or for others with --to-bval and --to-bvec."
            )
        return wanted, []
    asked = read_scheme(targets.to_bval, targets.to_bvec, reading, grid.stored_affine)
    if len(asked) > MAX_TARGETS:
        raise InputError(f"{targets.to_bval} lists {len(asked):,} volumes, and the limit is {MAX_TARGETS:,}. Split it.")
    if not len(wanted := asked.select(unmeasured(asked, measured))):
        raise InputError(f"{dwi} has every volume of {targets.to_bvec} already. Give a table with others.")
    notes = []
    if left_out := len(asked) - len(wanted):
        notes.append(f"{left_out} of the {len(asked)} volumes asked for are b=0 or were measured, and are not added.")
    table = joined(measured, wanted)
    for b in table.shells[1:][table.counts[1:] < MIN_SHELL_VOLUMES]:
        notes.append(f"Warning: MRtrix3 ignores the shell at b={b:.0f}, with fewer than {MIN_SHELL_VOLUMES} volumes.")
    return wanted, notes
