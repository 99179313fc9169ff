"""A mask that takes in air and scalp, which would sway the responses and the scale of every density."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from kqfold.data.masking import bright_level
from kqfold.data.read import MeanImages, is_human_sized
from kqfold.data.scan import Scan
from kqfold.preprocess.findings import Finding

LOOSE = 0.2  # of a mask, the share outside the brain from which it is cut back. HCP's dilated masks have half that
_DARK = 0.3  # of the brain's level, at b=0 and weighted alike


def brain_within(scan: Scan, volumes: Iterable[np.ndarray]) -> tuple[np.ndarray, list[Finding]]:
    """(V,) the voxels of the user's mask to keep: all of them, unless many are dark and outside the brain.

    The whole `volumes` are read only then.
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
