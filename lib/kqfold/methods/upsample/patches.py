"""What a network sees of a scan: a box of voxels, built the same way in training and in prediction."""

from dataclasses import dataclass

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.methods.tiling import Box, bounds
from kqfold.settings import Settings

SAMPLE_VOXELS = 4000
NEIGHBOUR_LIMIT = 2.1  # voxels this many times further apart than along the finest axis are not neighbours


class Normalisation(Settings):
    """How intensities are scaled. It is saved with a model."""

    percentile: float = 99.0
    shells: tuple[float, ...] = (1000.0,)  # rising
    levels: tuple[float, ...] = (1.0,)  # that percentile of each shell in training, relative to one of them

    def scale(self, measured: np.ndarray) -> float:
        """A scan's unit of intensity, from a `sample` (V, Q) of its measured volumes and no others."""
        return max(float(np.percentile(measured, self.percentile)), 1e-12)

    def ratio(self, b_in: float, b_out: float) -> float:
        """The level of a shell that was not measured, over that of one that was."""
        level_in, level_out = np.interp([b_in, b_out], self.shells, self.levels)
        return float(level_out / level_in)


def sample(signal: np.ndarray) -> np.ndarray:
    """Rows of (V, N) from all over the brain: enough for a percentile."""
    return signal[:: len(signal) // SAMPLE_VOXELS + 1]


@dataclass(frozen=True, eq=False)
class VolumePatch:
    """One shell's measurements in a box, in the scan's unit of intensity, and what is wanted there."""

    b0: np.ndarray  # (X, Y, Z), zero outside the mask
    signal: np.ndarray  # (Q, X, Y, Z)
    mask: np.ndarray  # (X, Y, Z) bool
    position: np.ndarray  # (3, X, Y, Z) from 0 to 1 across the brain
    connected: np.ndarray  # (3,) whether voxels are neighbours along each axis
    inputs: Gradients
    targets: Gradients
    structural: np.ndarray | None = None  # (2, X, Y, Z) T1w and T2w, for a method that reads them


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the rows of a scan's signal lie, within the mask's bounding box."""

    rows: np.ndarray  # (X, Y, Z) each voxel's row, -1 outside the mask
    connected: np.ndarray  # (3,)

    @classmethod
    def of(cls, mask: np.ndarray, voxel_size: np.ndarray) -> "Layout":
        """Of a scan with this mask (X, Y, Z) and voxel size (3,) in mm."""
        inside = mask[bounds(mask)]
        rows = np.full(inside.shape, -1, np.int32)
        rows[inside] = np.arange(np.count_nonzero(inside))
        return cls(rows, voxel_size < NEIGHBOUR_LIMIT * voxel_size.min())

    def cut(self, signal: np.ndarray, box: Box, volumes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(volumes, X, Y, Z) of a (V, N) signal, zero outside the mask."""
        return np.ascontiguousarray(np.moveaxis(self.block(signal, box)[..., volumes], -1, 0))

    def block(self, values: np.ndarray, box: Box, halo: int = 0) -> np.ndarray:
        """(X, Y, Z, C) of (V, C) values in a box and its halo, zero outside the mask."""
        rows = self.rows[tuple(slice(max(part.start - halo, 0), part.stop + halo, part.step) for part in box)]
        if halo:
            beyond = np.array([(-part.start, part.stop - n) for part, n in zip(box, self.rows.shape, strict=True)])
            rows = np.pad(rows, (beyond + halo).clip(min=0), constant_values=-1)
        block = values.take(rows, 0)
        block[rows < 0] = 0
        return block

    def patch(
        self, measured: np.ndarray, box: Box, table: Gradients, targets: Gradients, structural: np.ndarray | None = None
    ) -> VolumePatch:
        """The patch of scaled volumes (N, X, Y, Z) that were cut from `box`: some of b=0, the rest of one shell.

        `structural` is that of the whole scan, (V, 2).
        """
        axes = [(np.arange(n, dtype=np.float32)[part] + 0.5) / n for n, part in zip(self.rows.shape, box, strict=True)]
        return VolumePatch(
            b0=measured[table.b0].mean(axis=0),
            signal=measured[~table.b0],
            mask=self.rows[box] >= 0,
            position=np.stack(np.meshgrid(*axes, indexing="ij")),
            connected=self.connected,
            inputs=table.select(~table.b0),
            targets=targets,
            structural=None if structural is None else self.cut(structural, box),
        )
