"""A 3-D image in world space, and the few things that registration does with one."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

Floats = NDArray[np.floating]


def move(affine: Floats, points: Floats) -> Floats:
    """Apply a (4, 4) affine to points (..., 3)."""
    return np.asarray(points @ affine[:3, :3].T + affine[:3, 3])


@dataclass(frozen=True, eq=False)
class Volume:
    """Values (X, Y, Z) and the affine from voxel indices to RAS mm."""

    data: Floats
    affine: Floats

    @property
    def voxel_size(self) -> Floats:
        """(3,) mm."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    def points(self, where: NDArray[np.bool_]) -> Floats:
        """(N, 3): world positions of the chosen voxels, in C order."""
        return move(self.affine, np.argwhere(where).astype(float))

    def indices(self, points: Floats) -> Floats:
        """Fractional voxel indices (..., 3) of world points (..., 3)."""
        return move(np.linalg.inv(self.affine), points)

    def contains(self, points: Floats) -> NDArray[np.bool_]:
        """Which world points (..., 3) lie in the field of view."""
        indices = self.indices(points)
        return np.asarray(((indices >= -0.5) & (indices <= np.array(self.data.shape) - 0.5)).all(axis=-1))

    def at(self, points: Floats, order: int = 1) -> Floats:
        """Values at world points (..., 3): trilinear, or nearest for order 0. The edge voxels go on for ever."""
        return np.asarray(
            ndimage.map_coordinates(self.data, np.moveaxis(self.indices(points), -1, 0), order=order, mode="nearest")
        )

    def blurred(self, sigma: float | Floats) -> "Volume":
        """Smoothed by a Gaussian of `sigma` mm."""
        return Volume(
            ndimage.gaussian_filter(self.data, sigma / self.voxel_size, mode="nearest", truncate=3), self.affine
        )

    def antialiased(self, spacing: float) -> "Volume":
        """Ready to be sampled every `spacing` mm: the blur makes up the difference between the voxels' widths."""
        return self.blurred(0.4 * np.sqrt(np.maximum(spacing**2 - self.voxel_size**2, 0)))

    def lattice(self) -> Floats:
        """(X, Y, Z, 3): the world position of every voxel."""
        return move(self.affine, np.moveaxis(np.indices(self.data.shape, dtype=float), 0, -1))

    def regridded(self, spacing: float, margin: float = 0.0) -> "Volume":
        """The box round the non-zero voxels, with `margin` mm to spare, on a world-aligned grid of `spacing` mm."""
        inside = self.points(self.data != 0)
        low, high = inside.min(axis=0) - margin, inside.max(axis=0) + margin
        affine = np.diag([spacing, spacing, spacing, 1.0])
        affine[:3, 3] = low
        grid = Volume(np.empty(np.ceil((high - low) / spacing).astype(int) + 1, np.float32), affine).lattice()
        return Volume(self.antialiased(spacing).at(grid) * self.contains(grid), affine)

    def itk(self) -> sitk.Image:
        """The same image for SimpleITK, in our RAS: no file passes between us, so its LPS never enters."""
        image = sitk.GetImageFromArray(np.ascontiguousarray(self.data.T, dtype=np.float32))
        image.SetSpacing(self.voxel_size.tolist())
        image.SetOrigin(self.affine[:3, 3].tolist())
        image.SetDirection((self.affine[:3, :3] / self.voxel_size).ravel().tolist())
        return image
