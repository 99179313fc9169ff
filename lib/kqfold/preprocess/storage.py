"""A checked scan on disk: for other tools, and for the jobs of a workflow that come after the check."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.gradients import write_fsl
from kqfold.data.images import read_image, write_volumes, write_voxels
from kqfold.data.read import ScanReader
from kqfold.preprocess.findings import Quality
from kqfold.preprocess.pipeline import CheckedScan


def write_corrected(checked: CheckedScan, stem: Path) -> None:
    """Write `stem` with the endings .nii.gz, .bval and .bvec, and _lost.nii.gz if any sample was replaced."""
    scan = checked.scan
    write_volumes(Path(f"{stem}.nii.gz"), checked.whole_volumes(), len(scan.gradients), scan.grid)
    write_fsl(scan.gradients, scan.grid.stored_affine, Path(f"{stem}.bval"), Path(f"{stem}.bvec"))
    write_lost(checked, Path(f"{stem}_lost.nii.gz"))


def write_lost(checked: CheckedScan, path: Path) -> None:
    if checked.lost.any():
        write_voxels(path, checked.lost, checked.scan.mask, checked.scan.grid)


def record(checked: CheckedScan) -> dict[str, Any]:
    """What a sidecar says of the quality step."""
    return checked.quality.record() | {"VolumesUsed": checked.numbers, "Notes": checked.notes}


def read_checked(
    files: ScanFiles, reading: Reading, sidecar: dict[str, Any], lost: Path, sources: list[Path]
) -> CheckedScan:
    """A scan that has been through the quality step, from its files, its `record` and its map of lost samples."""
    reader, quality = ScanReader(files, reading), Quality.from_record(sidecar)
    table = reader.listing.table()
    scan = reader.scan(table)
    return CheckedScan(
        replace(scan, notes=tuple(sidecar["Notes"][len(quality.lines) :])),
        quality,
        sources,
        np.array(sidecar["VolumesUsed"]),
        read_image(lost)[0][scan.mask] if lost.exists() else np.zeros(len(scan.signal), np.float32),
        False,
        lambda: reader.volumes(table.keep),
    )
