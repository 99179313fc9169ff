"""The first full reading of a scan: the quality step, and the mask, responses and any corrected copy that it leaves."""

from collections.abc import Collection
from pathlib import Path

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.images import write_image
from kqfold.data.protocol import Protocol
from kqfold.errors import InputError, about
from kqfold.files import atomic_folder
from kqfold.physics.responses import estimate_responses
from kqfold.preprocess.cohort_scan import CORRECTED, LOST, MASK, QC_SIDECAR
from kqfold.preprocess.denoise import checked_patch_size
from kqfold.preprocess.pipeline import load_scan
from kqfold.preprocess.storage import read_checked, record, write_corrected, write_lost
from kqfold.provenance import read_json, sidecar_of, write_sidecar


def scan_qc(
    files: ScanFiles,
    reading: Reading,
    out: Path,
    tolerant: bool = False,
    preprocessed: bool = False,
    problem: str | None = None,
    steps: Collection[str] = (),
) -> None:
    """With `tolerant`, a problem is recorded and not raised, so that a cohort's problems can be listed together.

    `preprocessed` files are the `preprocess` stage's, and have been through the quality step there. A `problem` is one
    that the listing found, and no file is then read. `steps` are those of a `preprocess` stage to come, which then
    writes the corrected scan.
    """
    with atomic_folder(out) as scratch:
        try:
            if problem:
                raise InputError(problem)
            if preprocessed:
                stem = str(files.dwi).removesuffix(".nii.gz")
                masked = files.model_copy(update={"mask": Path(f"{stem}_{MASK}")})
                sidecar, lost = read_json(sidecar_of(files.dwi)), Path(f"{stem}_lost.nii.gz")
                checked = read_checked(masked, reading, sidecar, lost, files.paths())
            else:
                checked = load_scan(files, reading)
            with about(files.dwi):
                if "denoise" in steps:
                    checked_patch_size(checked.scan.grid, len(checked.scan.gradients))
                estimate_responses(checked.scan).write(scratch)
        except InputError as error:
            if not tolerant:
                raise
            write_sidecar(scratch / QC_SIDECAR, files.paths(), reading, Problem=str(error))
            return
        scan, entries = checked.scan, record(checked)
        write_image(scratch / MASK, scan.mask, scan.grid)
        if checked.is_changed and not steps:
            write_corrected(checked, scratch / CORRECTED)
        else:
            write_lost(checked, scratch / LOST)
        facts = {"grid": str(scan.grid), "volumes": str(scan.gradients), "brain_voxels": len(scan.signal)}
        entries["Quality"] = {"verdict": checked.quality.verdict} | facts | entries["Quality"]
        entries["Protocol"] = Protocol.of(scan.gradients, scan.grid)
        write_sidecar(scratch / QC_SIDECAR, checked.sources, reading, Shells=scan.gradients.shells, **entries)
