"""Where a scan is inspected, which is the whole brain and no more, whatever its mask."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from kqfold.data.grid import Grid
from kqfold.data.masking import bright_level
from kqfold.data.read import MeanImages, is_human_sized
from kqfold.data.scan import Scan
from kqfold.preprocess.content import Samples
from kqfold.preprocess.findings import Finding

LOOSE = 0.2  # of a mask, the share outside the brain from which it is cut back. HCP's dilated masks have half that
_DARK = 0.3  # of the brain's level, at b=0 and weighted alike
_PARTIAL = 0.6  # of the volume of the head's bright tissue, which a brain mask about equals
_LEAST_BRAIN_ML = 100.0  # a smaller image is a crop, in which no brain mask can be made
_GAP_SLICES, _WIDE_GAP_SLICES = 5, 21  # windows that bridge slices missing from a mask
_GAP_AREA = 0.7  # of the largest slices on both sides: a smaller one has lost part of the brain


def is_partial(mask: np.ndarray, samples: Samples, grid: Grid) -> bool:
    """Whether the user's mask is a small part of a brain that the image shows more of."""
    head_ml = samples.head_share * mask.size * grid.voxel_size.prod() / 1000
    return bool(mask.mean() < _PARTIAL * samples.head_share and head_ml > _LEAST_BRAIN_ML and is_human_sized(grid))


def with_gaps_closed(mask: np.ndarray, axis: int) -> np.ndarray:
    """A mask made from damaged volumes may lack slices along this axis, which are looked at all the same."""
    slices = np.moveaxis(mask, axis, 0)
    area = slices.sum(axis=(1, 2))
    is_gap = area < _GAP_AREA * np.minimum(np.maximum.accumulate(area), np.maximum.accumulate(area[::-1])[::-1])
    closed = slices | ndimage.binary_closing(slices, np.ones((_GAP_SLICES, 1, 1), bool))
    if is_gap.any():
        closed[is_gap] |= ndimage.grey_closing(slices, (_WIDE_GAP_SLICES, 1, 1), mode="constant")[is_gap]
    return np.ascontiguousarray(np.moveaxis(closed, 0, axis))


def brain_within(scan: Scan, volumes: Iterable[np.ndarray]) -> tuple[np.ndarray, list[Finding]]:
    """(V,) the voxels of the user's mask to keep: all of them, unless many are dark and outside the brain.

    Air and scalp would sway the responses and the scale of every density. The whole `volumes` are read only then.
    """
    b0, weighted = (
        scan.signal @ (flags / flags.sum()).astype(np.float32) for flags in (scan.gradients.b0, ~scan.gradients.b0)
    )
    levels = [np.median(values[weighted >= bright_level(weighted)]) for values in (b0, weighted)]
    is_dark = (b0 < _DARK * levels[0]) & (weighted < _DARK * levels[1])
    everything = np.ones(len(b0), bool)
    if is_dark.mean() < LOOSE / 2:
        return everything, []
    if is_human_sized(scan.grid):
        brain = MeanImages.of(volumes, scan.gradients.b0).mask(scan.grid)[scan.mask]
    else:
        brain = ndimage.binary_fill_holes(scan.unmask(~is_dark))[scan.mask]
    # Where most of what would go is bright, the user knows the object better than the automatic mask does.
    if brain.mean() > 1 - LOOSE or not brain.any() or is_dark[~brain].mean() < 0.5:
        return everything, []
    fault = f"The mask is loose: {1 - brain.mean():.0%} of it is air and scalp."
    return brain, [Finding(fault, f"It was cut back to the brain's {brain.sum():,} voxels.")]
