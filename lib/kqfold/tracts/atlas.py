"""An atlas made ready for sampling: an FA template, and weighted points for each position of each tract."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kqfold.files import atomic_path
from kqfold.tracts.registration import FINEST_SPACING
from kqfold.tracts.settings import POSITIONS
from kqfold.tracts.volumes import Floats, Volume

ORIGIN_DEPTH = 10.0  # mm below a tract's end, so that the first shells cross it instead of nesting inside it


@dataclass(frozen=True, eq=False)
class TractAtlas:
    """A point appears once for each position that it belongs to: tracts overlap, and a voxel may straddle two."""

    name: str  # shown wherever the atlas is used
    tracts: tuple[str, ...]
    template: Volume  # FA
    points: Floats  # (N, 3), template RAS mm
    places: NDArray[np.integer]  # (N,): tract * POSITIONS + position
    volumes: Floats  # (N,), mm³ of tract

    @classmethod
    def of(cls, name: str, template: Volume, masks: Mapping[str, Volume]) -> "TractAtlas":
        """From each tract's mask, binary or of partial volumes, on any grid in the template's space."""
        points, positions, volumes = zip(*map(_divide, masks.values()), strict=True)
        places = np.concatenate([tract * POSITIONS + position for tract, position in enumerate(positions)])
        if template.voxel_size.min() < FINEST_SPACING:
            template = template.regridded(FINEST_SPACING, margin=2 * FINEST_SPACING)
        return cls(name, tuple(masks), template, np.concatenate(points), places, np.concatenate(volumes))

    @cached_property
    def weights(self) -> Floats:
        """(N,): each point's share of its place."""
        return self.volumes / np.bincount(self.places, self.volumes)[self.places]

    def mean(self, values: Floats) -> Floats:
        """(T * POSITIONS, ...): each place's weighted mean of `values` (N, ...)."""
        columns = values.reshape(len(values), -1).T
        means = [np.bincount(self.places, self.weights * column, len(self.tracts) * POSITIONS) for column in columns]
        return np.stack(means, axis=-1, dtype=float).reshape(-1, *values.shape[1:])

    def write(self, path: Path) -> None:
        """Save as one .npz file."""
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            np.savez(
                file,
                name=self.name,
                tracts=self.tracts,
                fa=self.template.data,
                affine=self.template.affine,
                points=self.points,
                places=self.places,
                volumes=self.volumes,
            )

    @classmethod
    def read(cls, path: Path) -> "TractAtlas":
        """Load what `write` saved."""
        with np.load(path, allow_pickle=False) as file:
            template = Volume(file["fa"], file["affine"])
            tracts = tuple(file["tracts"].tolist())
            return cls(str(file["name"]), tracts, template, file["points"], file["places"], file["volumes"])


def _divide(mask: Volume) -> tuple[Floats, NDArray[np.integer], Floats]:
    """Cut a tract into shells of equal thickness about its inferior end; return points, positions and volumes.

    The tracts fan out from the brainstem, so distance from there runs along each of them, even along
    PMv, which ends horizontally and which axial slabs would cut lengthwise.
    """
    points, volumes = mask.points(mask.data > 0), mask.data[mask.data > 0].astype(float)
    volumes *= mask.voxel_size.prod() / volumes.max()
    # Quantiles by volume, not extremes, so that a partial-volume fringe moves neither end.
    lowest = points[:, 2] <= np.quantile(points[:, 2], 0.03, weights=volumes, method="inverted_cdf")
    origin = np.average(points[lowest], axis=0, weights=volumes[lowest])
    origin[2] -= ORIGIN_DEPTH
    distances = np.linalg.norm(points - origin, axis=1)
    ends = np.quantile(distances, [0.005, 0.995], weights=volumes, method="inverted_cdf")
    half = mask.voxel_size.mean() / 2
    edges = np.linspace(ends[0] - half, ends[1] + half, POSITIONS + 1)
    # A voxel is shared between the shells that it straddles, so that a coarse mask leaves none empty.
    shares = np.minimum(distances[:, None] + half, edges[1:]) - np.maximum(distances[:, None] - half, edges[:-1])
    voxels, positions = np.nonzero(shares > 0)
    return points[voxels], positions, volumes[voxels] * shares[voxels, positions] / (2 * half)
