"""Writing a scan with its gradient table."""

from pathlib import Path

import numpy as np

from kqfold.data.files import ScanFiles
from kqfold.data.gradients import Gradients, write_fsl
from kqfold.data.grid import Grid
from kqfold.data.images import write_image


def write_scan(stem: Path, dense: np.ndarray, grid: Grid, gradients: Gradients) -> ScanFiles:
    """Write (X, Y, Z, N) as `stem`.nii.gz, with FSL's `stem`.bval and `stem`.bvec."""
    if dense.shape[3] != len(gradients):
        raise ValueError(f"{dense.shape[3]} volumes, but {len(gradients)} gradients")
    dwi, bval, bvec = (Path(f"{stem}.{ending}") for ending in ("nii.gz", "bval", "bvec"))
    write_fsl(gradients, grid.stored_affine, bval, bvec)
    write_image(dwi, dense, grid)
    return ScanFiles(dwi=dwi, bval=bval, bvec=bvec)
