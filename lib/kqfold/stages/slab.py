"""Cut a study's slices out of a full scan."""

from pathlib import Path

import numpy as np

from kqfold.data.grid import Grid
from kqfold.data.read import read_dense, read_header, read_mask
from kqfold.errors import about
from kqfold.stages.surveyed import MASK, Surveyed
from kqfold.tasks.fod.region import Region
from kqfold.tasks.fod.slab import Slab, choose_slices, find_centre


def cut_slab(scan: Surveyed, region: Region, out: Path) -> None:
    files, reading = scan.corrected()
    grid, gradients = read_header(files, reading)
    mask, _ = read_mask(scan.folder / MASK, grid)
    with about(scan.files.dwi):
        centre = find_centre(region, mask, grid)
    kept, scored = choose_slices(region, centre[region.axis], grid.shape[region.axis])
    x, y, z = (slice(kept.start, kept.stop) if axis == region.axis else slice(None) for axis in range(3))
    dense = read_dense(files, reading, (x, y, z))
    offset = np.eye(3, dtype=int)[region.axis] * kept.start
    affine = grid.affine.copy()
    affine[:3, 3] += affine[:3, :3] @ offset
    Slab(
        dense,
        mask[x, y, z],
        scan.files.mask is not None,
        Grid.of(dense.shape, affine),
        gradients,
        region.axis,
        range(scored.start - kept.start, scored.stop - kept.start),
        tuple((centre - offset).tolist()),
    ).write(out)
