"""What an FOD study stores of each full scan: a slab of its slices, and the target that is fitted to them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.files import read_arrays, write_arrays
from kqfold.methods.fod.patch import Patch


@dataclass(frozen=True, eq=False)
class Slab:
    """A few whole slices of a full scan, cut out so that the study no longer needs the scan's file."""

    dense: np.ndarray  # (X, Y, Z, volumes) whole slices, outside the brain too
    mask: np.ndarray  # (X, Y, Z) bool
    mask_is_given: bool  # else it was made from the full scan, and no method may see it
    grid: Grid
    gradients: Gradients
    axis: int  # the one across the slices
    scored_slices: range  # the slices that are trained on and scored; the others are context
    centre: tuple[int, ...]  # the voxel at the middle of the region

    @property
    def scan(self) -> Scan:
        """The slab's brain voxels."""
        return Scan.of(self.dense, self.mask, self.grid, self.gradients)

    @property
    def patch(self) -> Patch:
        """The 21 x 21 square about the centre, on which the MVVS paper (Bouza et al., 2021) trains and scores."""
        return Patch.around(self.centre, self.mask.shape, self.axis)

    def write(self, folder: Path) -> None:
        """Save as a folder of .npy files."""
        layout = [self.mask_is_given, self.axis, self.scored_slices.start, self.scored_slices.stop, *self.centre]
        table = np.column_stack([self.gradients.directions, self.gradients.bvals])
        write_arrays(
            folder, dense=self.dense, mask=self.mask, affine=self.grid.affine, table=table, layout=np.array(layout)
        )

    @classmethod
    def read(cls, folder: Path) -> "Slab":
        """Open what `write` saved. The images are memory-mapped."""
        arrays = read_arrays(folder)
        given, axis, start, stop, *centre = arrays["layout"].tolist()
        mask, table = np.array(arrays["mask"]), arrays["table"]
        grid, gradients = Grid.of(mask.shape, arrays["affine"]), Gradients.of(table[:, 3], table[:, :3])
        return cls(arrays["dense"], mask, bool(given), grid, gradients, axis, range(start, stop), tuple(centre))


@dataclass(frozen=True, eq=False)
class Target:
    """What the full scan gives for a slab: the target of training, and the reference of scoring."""

    tissues: np.ndarray  # (X, Y, Z, 47) normalised MSMT-CSD
    fa: np.ndarray  # (X, Y, Z) fractional anisotropy, which weights the loss and the choice of patches
    scored: np.ndarray  # (X, Y, Z) bool: the brain voxels that are trained on and scored
    centre: np.ndarray  # (3,) the voxel at the middle of the region

    def cut(self, patch: Patch) -> dict[str, np.ndarray]:
        """A training example's `target` (rows, columns, 47), and its loss weights `fa` and `mask` (rows, columns)."""
        mask = patch.cut(self.scored).astype(np.float32)
        return {"target": patch.cut(self.tissues), "fa": patch.cut(self.fa) * mask, "mask": mask}

    def write(self, folder: Path) -> None:
        """Save as a folder of .npy files."""
        write_arrays(folder, **vars(self))

    @classmethod
    def read(cls, folder: Path) -> "Target":
        """Open what `write` saved, memory-mapped."""
        return cls(**read_arrays(folder))
