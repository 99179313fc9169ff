"""Denoising, Gibbs removal and motion correction of one raw scan, from files to files."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.images import write_image
from kqfold.data.read import read_dense, read_scan
from kqfold.data.write import write_scan
from kqfold.errors import InputError, about
from kqfold.files import whole_folder
from kqfold.physics.denoise import denoise
from kqfold.physics.gibbs import remove_gibbs
from kqfold.physics.preprocess import correct_motion
from kqfold.provenance import write_sidecar

# Always in this order: denoising needs noise that nothing has smoothed, and Gibbs removal the acquired grid.
STEPS = ("denoise", "gibbs", "motion")


def preprocess(files: ScanFiles, reading: Reading, steps: Collection[str], stem: Path) -> ScanFiles:
    """Write `stem` with the endings .nii.gz, .bval, .bvec, _mask.nii.gz and .json.

    `reading` has been applied to the new table, so read the result with the default settings.
    """
    if unknown := sorted(set(steps) - set(STEPS)):
        raise InputError(f"{unknown[0]!r} is not a preprocessing step. Choose from {', '.join(STEPS)}.")
    scan = read_scan(files, reading)
    mask, grid, gradients, notes = scan.mask, scan.grid, scan.gradients, scan.notes
    del scan  # a gigabyte at HCP's size
    dense = read_dense(files, reading)
    poses: np.ndarray | None = None
    with about(files.dwi):
        if "denoise" in steps:
            denoise(dense, mask, grid)
        if "gibbs" in steps:
            remove_gibbs(dense, mask, grid)
        if "motion" in steps:
            gradients, poses = correct_motion(dense, mask, grid, gradients)

    stem = Path(stem)
    with whole_folder(stem.parent) as scratch:
        written = write_scan(scratch / stem.name, dense, grid, gradients)
        write_image(scratch / f"{stem.name}_mask.nii.gz", mask, grid)
        settings = {"reading": reading, "steps": [step for step in STEPS if step in steps]}
        write_sidecar(scratch / f"{stem.name}.json", files.found().paths(), settings, Notes=notes, HeadPoses=poses)
    dwi, bval, bvec = (stem.with_name(path.name) for path in written.paths())
    return ScanFiles(dwi=dwi, bval=bval, bvec=bvec, mask=stem.with_name(f"{stem.name}_mask.nii.gz"))
