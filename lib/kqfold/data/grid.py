"""Where an image's voxels lie, and how its file stores them."""

import itertools
from dataclasses import dataclass

import numpy as np
from nibabel import orientations
from numpy.typing import ArrayLike

NEIGHBOUR_MM = 6.05  # voxels over 6 mm apart, after a header's rounding, say nothing of each other

_RAS = orientations.axcodes2ornt("RAS")


@dataclass(frozen=True, eq=False)
class Grid:
    """An image's grid. Arrays are held with axes nearest to right, anterior and superior."""

    shape: tuple[int, int, int]  # of the arrays held in memory
    affine: np.ndarray  # (4, 4) from their indices to world mm
    stored_affine: np.ndarray  # (4, 4) the same for the file's own axis order
    space: int = 1  # NIfTI's code for what the world axes refer to
    slice_axis: int = 2  # the held axis along which the slices were acquired

    @classmethod
    def of(cls, shape: tuple[int, ...], affine: ArrayLike, space: int = 1, slice_axis: int = 2) -> "Grid":
        """The grid of a file with this shape, affine and slice axis, all as it stores them."""
        stored = np.array(affine, dtype=float)
        turn = orientations.io_orientation(stored)
        x, y, z = (int(shape[axis]) for axis in np.argsort(turn[:, 0]))
        held = stored @ orientations.inv_ornt_aff(turn, shape[:3])
        return cls((x, y, z), held, stored, space, int(turn[slice_axis, 0]))

    @property
    def voxel_size(self) -> np.ndarray:
        """(3,) mm."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def stored_axes(self) -> list[int]:
        """For each axis of the file, the held axis that it becomes."""
        return [int(axis) for axis in orientations.io_orientation(self.stored_affine)[:, 0]]

    def from_stored(self, array: np.ndarray) -> np.ndarray:
        """A view of an array in the file's axis order, turned to the held order."""
        turn = orientations.io_orientation(self.stored_affine)
        return np.asarray(orientations.apply_orientation(array, turn))

    def to_stored(self, array: np.ndarray) -> np.ndarray:
        """A view of a held array in the file's axis order."""
        turn = orientations.ornt_transform(_RAS, orientations.io_orientation(self.stored_affine))
        return np.asarray(orientations.apply_orientation(array, turn))

    def file_positions(self, mask: np.ndarray) -> np.ndarray:
        """(V,) where each of the mask's voxels, in C order, lies within one volume of the file."""
        stored_shape = [self.shape[axis] for axis in self.stored_axes]
        return self.from_stored(np.arange(mask.size).reshape(stored_shape, order="F"))[mask]

    def distance_to(self, affine: np.ndarray) -> float:
        """The furthest, in mm, that a voxel moves when it is placed by another held affine."""
        corners = np.array(list(itertools.product(*((0, n - 1) for n in self.shape), [1])))
        return float(np.linalg.norm(corners @ (self.affine - affine).T, axis=1).max())

    def __str__(self) -> str:
        shape = " x ".join(str(self.shape[axis]) for axis in self.stored_axes)
        size = " x ".join(f"{self.voxel_size[axis]:.3g}" for axis in self.stored_axes)
        return f"{shape} voxels of {size} mm"
