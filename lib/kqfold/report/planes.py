"""A scan's voxels in three planes."""

from typing import TYPE_CHECKING

import numpy as np

from kqfold.data.grid import NEIGHBOUR_MM, Grid
from kqfold.report.glyphs import show

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NAMES = ("sagittal", "coronal", "axial")
_MIN_SLICES = 5  # across which a plane shows anything
_GAP_MM = 6.0


def shown_axes(grid: Grid) -> list[int]:
    """The axes across the planes worth drawing: all three, or for a thin slab its own."""
    is_thin = (np.array(grid.shape) < _MIN_SLICES) | (grid.voxel_size > NEIGHBOUR_MM)
    return [int(is_thin.argmax())] if is_thin.any() else [2, 1, 0]


class Planes:
    """The planes through one voxel, side by side in one picture with square pixels, cropped to the mask."""

    def __init__(self, mask: np.ndarray, grid: Grid, voxel: tuple[int, ...]) -> None:
        spans = [np.flatnonzero(mask.any(others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))]
        self._mm = grid.voxel_size.min() / 2
        self._size, self._first = grid.voxel_size, [first for first, _ in spans]
        along = [
            (first + np.arange(0, last + 1 - first, self._mm / mm)[:4000]).astype(int)
            for (first, last), mm in zip(spans, grid.voxel_size, strict=True)
        ]
        numbers = np.cumsum(mask, dtype=np.int32).reshape(mask.shape) * mask
        self.axes = shown_axes(grid)
        planes = [np.take(numbers, voxel[axis], axis)[np.ix_(*along[:axis], *along[axis + 1 :])] for axis in self.axes]
        height, gap = max(plane.shape[1] for plane in planes), int(min(_GAP_MM / self._mm, 12))
        self._corners, left = {}, 0
        for index, (axis, plane) in enumerate(zip(self.axes, planes, strict=True)):
            below = (height - plane.shape[1]) // 2
            planes[index] = np.pad(plane, [(gap, gap), (below + gap, height - plane.shape[1] - below + gap)])
            self._corners[axis], left = (left + gap, below + gap), left + len(planes[index])
        self.rows, self._pixels = np.unique(np.concatenate(planes) - 1, return_inverse=True)
        self.rows = self.rows[1:]  # the mask's voxels that are shown

    @property
    def aspect(self) -> float:
        """The picture's width over its height."""
        return float(self._pixels.shape[1] / self._pixels.shape[0])

    @property
    def caption(self) -> str:
        """Which planes are shown, and which way round."""
        return ", ".join(NAMES[axis] for axis in self.axes).capitalize() + "; the subject's left is on the left."

    def show(self, axes: "Axes", values: np.ndarray, title: str, limits: tuple[float, float] | None = None) -> None:
        """Draw the values or RGB colours of `rows`. With `limits` they get a colour bar."""
        outside = np.full((1, *values.shape[1:]), np.nan if limits else 0)
        show(axes, np.concatenate([outside, values])[self._pixels], title)
        if limits:
            axes.images[0].set(cmap="viridis", clim=limits)
            axes.figure.colorbar(axes.images[0], cax=axes.inset_axes((1.01, 0.1, 0.015, 0.8)))

    def outline(self, axes: "Axes", axis: int, spans: tuple[range, range]) -> None:
        """Mark a rectangle of voxels in one plane."""
        others = [other for other in range(3) if other != axis]
        x, y = (
            corner + (np.array([span.start, span.stop]) - self._first[other]) * self._size[other] / self._mm
            for corner, span, other in zip(self._corners[axis], spans, others, strict=True)
        )
        axes.plot(x[[0, 1, 1, 0, 0]], y[[0, 0, 1, 1, 0]], color="#ffd000", lw=0.9, scalex=False, scaley=False)
