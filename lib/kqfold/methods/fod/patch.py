"""A rectangle in one slice."""

from dataclasses import dataclass

import numpy as np

PATCH = 21  # voxels along a side, as in the MVVS paper


@dataclass(frozen=True)
class Patch:
    """A rectangle of voxels in one slice, which is what most FOD networks train on."""

    axis: int  # the one across the slices
    index: int  # of the slice
    rows: range  # along the first in-plane axis
    columns: range

    @classmethod
    def around(cls, voxel: tuple[int, ...], shape: tuple[int, ...], axis: int, size: int = PATCH) -> "Patch":
        """The square centred on a voxel, moved inwards where it would cross the image's edge."""
        starts = [max(min(voxel[a] - size // 2, shape[a] - size), 0) for a in range(3) if a != axis]
        return cls(axis, voxel[axis], *(range(start, start + size) for start in starts))

    @classmethod
    def whole(cls, index: int, shape: tuple[int, ...], axis: int) -> "Patch":
        """All of one slice of an image of this shape."""
        return cls(axis, index, *(range(shape[a]) for a in range(3) if a != axis))

    def view(self, volume: np.ndarray) -> np.ndarray:
        """(X, Y, Z, ...) -> (rows, columns, ...), smaller where the image is."""
        plane = np.moveaxis(volume, self.axis, 0)[self.index]
        return plane[self.rows.start : self.rows.stop, self.columns.start : self.columns.stop]

    def cut(self, volume: np.ndarray) -> np.ndarray:
        """A copy of the view, padded with zeros to the patch's size."""
        view = self.view(volume)
        patch = np.zeros((len(self.rows), len(self.columns), *view.shape[2:]), view.dtype)
        patch[: view.shape[0], : view.shape[1]] = view
        return patch
