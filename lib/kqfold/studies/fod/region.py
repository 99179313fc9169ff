"""Where in the brain an FOD study works."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from kqfold.data.grid import Grid
from kqfold.errors import InputError
from kqfold.settings import Settings

PLANES = ("sagittal", "coronal", "axial")  # by the axis across their slices
# The centrum semiovale, where three fibre bundles cross, lies this far below the top of an adult brain, and this share
# of its width from the midline.
BELOW_TOP_MM, FROM_MIDLINE = 42.0, 0.19
MIN_HEIGHT_MM = 60.0  # a mask of less height is a slab already, and its middle slice is taken
EXTENT_PERCENTILES = 0.1, 99.9  # of the mask's coordinates, so that a stray voxel does not move its edges


class Region(Settings):
    """The config's `region`: which slices of each scan make the study's slab."""

    plane: Literal["axial", "coronal", "sagittal"] = "axial"
    centre: tuple[float, float, float] | None = None  # world mm; by default the right centrum semiovale
    slices: PositiveInt = 3  # that are trained on and scored
    context: NonNegativeInt = 1  # more slices on each side, which methods may read
    extent: Literal["slices", "patch"] = "slices"  # `patch`: train and score on the 21 x 21 around the centre only

    @property
    def axis(self) -> int:
        """The voxel axis across the slices."""
        return PLANES.index(self.plane)


def find_centre(region: Region, mask: np.ndarray, grid: Grid) -> tuple[int, ...]:
    """The brain voxel at the middle of the slab: at `region.centre`, or else in the right centrum semiovale."""
    if region.centre:
        voxel = np.rint(np.linalg.solve(grid.affine, [*region.centre, 1])[:3]).astype(int)
        if not ((voxel >= 0) & (voxel < mask.shape)).all() or not mask[tuple(voxel)]:
            raise InputError(
                f"region.centre {region.centre} mm is outside the brain. Give a point in this scan's world "
                "coordinates, or leave centre out to have it found in each scan."
            )
        return tuple(voxel.tolist())
    inside = np.argwhere(mask)
    low, high = np.percentile(inside, EXTENT_PERCENTILES, axis=0)
    centre, extent = (low + high) / 2, high - low
    centre[0] += FROM_MIDLINE * extent[0]
    if extent[2] * grid.voxel_size[2] > MIN_HEIGHT_MM:
        centre[2] = high[2] - BELOW_TOP_MM / grid.voxel_size[2]
    return tuple(inside[(((inside - centre) * grid.voxel_size) ** 2).sum(1).argmin()].tolist())


def choose_slices(region: Region, centre: int, count: int) -> tuple[range, range]:
    """Of a scan's `count` slices, those of the slab about slice `centre`, and those of them that are scored."""
    first = max(min(centre - region.slices // 2, count - region.slices), 0)
    scored = range(first, min(first + region.slices, count))
    return range(max(first - region.context, 0), min(scored.stop + region.context, count)), scored
