"""The slices of one full scan that a study needs, cut out so that the scan itself can be let go."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.files import read_arrays, write_arrays
from kqfold.methods.fod.patch import Patch
from kqfold.tasks.fod.region import Region

# The centrum semiovale lies this far below the top of an adult brain, and this share of its width from the midline.
BELOW_TOP_MM, ACROSS = 42.0, 0.19
THIN_MM = 60.0


def find_centre(region: Region, mask: np.ndarray, grid: Grid) -> tuple[int, ...]:
    """The voxel at the middle of the patch."""
    if region.centre:
        voxel = np.rint(np.linalg.solve(grid.affine, [*region.centre, 1])[:3]).astype(int)
        if not ((voxel >= 0) & (voxel < mask.shape)).all() or not mask[tuple(voxel)]:
            raise InputError(
                f"region.centre {region.centre} mm is outside the brain. Give a point in this scan's world "
                "coordinates, or leave centre out to have it found in each scan."
            )
        return tuple(voxel.tolist())
    inside = np.argwhere(mask)
    low, high = np.percentile(inside, [0.1, 99.9], axis=0)
    centre, extent = (low + high) / 2, high - low
    centre[0] += ACROSS * extent[0]
    if extent[2] * grid.voxel_size[2] > THIN_MM:
        centre[2] = high[2] - BELOW_TOP_MM / grid.voxel_size[2]
    return tuple(inside[(((inside - centre) * grid.voxel_size) ** 2).sum(1).argmin()].tolist())


def choose_slices(region: Region, centre: int, count: int) -> tuple[range, range]:
    """Of `count` slices, those of the slab, and those of them that are scored."""
    first = max(min(centre - region.slices // 2, count - region.slices), 0)
    scored = range(first, min(first + region.slices, count))
    return range(max(first - region.context, 0), min(scored.stop + region.context, count)), scored


@dataclass(frozen=True, eq=False)
class Slab:
    dense: np.ndarray  # (X, Y, Z, N) whole slices, outside the brain too
    mask: np.ndarray
    mask_is_given: bool  # else it was made from the full scan, and no method may see it
    grid: Grid
    gradients: Gradients
    axis: int
    scored: range  # slices
    centre: tuple[int, ...]  # the patch's

    @property
    def scan(self) -> Scan:
        return Scan.of(self.dense, self.mask, self.grid, self.gradients)

    @property
    def patch(self) -> Patch:
        return Patch.around(self.centre, self.mask.shape, self.axis)

    def write(self, folder: Path) -> None:
        layout = [self.mask_is_given, self.axis, self.scored.start, self.scored.stop, *self.centre]
        table = np.column_stack([self.gradients.directions, self.gradients.bvals])
        write_arrays(
            folder, dense=self.dense, mask=self.mask, affine=self.grid.affine, table=table, layout=np.array(layout)
        )

    @classmethod
    def read(cls, folder: Path) -> "Slab":
        arrays = read_arrays(folder)
        given, axis, start, stop, *centre = arrays["layout"].tolist()
        mask, table = np.array(arrays["mask"]), arrays["table"]
        grid, gradients = Grid.of(mask.shape, arrays["affine"]), Gradients.of(table[:, 3], table[:, :3])
        return cls(arrays["dense"], mask, bool(given), grid, gradients, axis, range(start, stop), tuple(centre))
