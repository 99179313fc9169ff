"""A bundle's measures, at each node and as a whole, and the tables that hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from kqfold.bundles.atlas import pairs
from kqfold.bundles.find import CORE, Bundle
from kqfold.bundles.tracking import PADDED, Field, Tracks, cones, interpolate, nearest_direction
from kqfold.data.grid import Grid
from kqfold.jit import njit
from kqfold.tables import rounded
from kqfold.tracts.volumes import move

NODES = 100  # as in AFQ
FROM_MAPS = ("fa", "md", "ad", "rd", "free_water")
MEASURES = ("fa", "md", "ad", "rd", "fibre_density", "free_water")  # fibre density is a share of a voxel full of fibres
ASYMMETRIES = ("volume_ml", "fa", "md", "fibre_density")
MASK_SHARE = 0.98  # of the streamlines' length, which a bundle's mask holds in as few voxels as can


@dataclass(frozen=True, eq=False)
class Measured:
    """A bundle that was found."""

    profiles: dict[str, np.ndarray]  # each of MEASURES, (NODES,)
    voxels: np.ndarray  # its mask, as flat indices into the grid's arrays
    volume_ml: float
    length_mm: float


def maps_field(maps: Mapping[str, np.ndarray], mask: np.ndarray, grid: Grid) -> Field:
    """The (V,) maps to sample, then a one, whose interpolated value is the share that lies inside the mask."""
    values = np.column_stack([*(maps[name] for name in FROM_MAPS), np.ones(int(mask.sum()))])
    return Field.of(values, mask, grid, values.shape[1])


def node_means(tracks: Tracks, fods: Field, maps: Field) -> dict[str, np.ndarray]:
    """Each of MEASURES, (NODES,): the mean over the streamlines where they pass, so dense parts count for more."""
    sums = np.zeros((NODES, maps.values.shape[1] + 1))
    lookup, _, _ = cones()
    _sum(
        *tracks.at(np.linspace(*CORE, NODES)), fods.values, maps.values, fods.rows, fods.to_rows, lookup, _lobes(), sums
    )
    *values, inside, density = sums.T
    return dict(zip((*FROM_MAPS, "fibre_density"), np.array([*values, density]) / inside, strict=True))


def measure(tracks: Tracks, fods: Field, maps: Field, grid: Grid, step_mm: float) -> Measured:
    """A bundle's profiles, mask, volume and length."""
    profiles = node_means(tracks, fods, maps)
    voxels = densest(track_density(tracks, grid, step_mm))
    length = step_mm * float(np.mean(tracks.stops - tracks.starts - 1))
    return Measured(profiles, voxels, len(voxels) * float(grid.voxel_size.prod()) / 1000, length)


def densest(density: np.ndarray) -> np.ndarray:
    """The flat indices of the voxels that hold MASK_SHARE of a map's sum."""
    rising = np.sort(density[density > 0])
    return np.flatnonzero(density >= rising[np.searchsorted(rising.cumsum(), (1 - MASK_SHARE) * rising.sum())])


def track_density(tracks: Tracks, grid: Grid, step_mm: float) -> np.ndarray:
    """(X, Y, Z) mm of streamline in each mm^3."""
    indices = np.rint(move(np.linalg.inv(grid.affine).astype(np.float32), tracks.points[:, :3])).astype(np.int32)
    inside = indices[((indices >= 0) & (indices < grid.shape)).all(axis=1)]
    counts = np.bincount(np.ravel_multi_index(tuple(inside.T), grid.shape), minlength=np.prod(grid.shape))
    return np.asarray(counts.reshape(grid.shape) * (step_mm / grid.voxel_size.prod()))


def bundle_rows(bundles: Sequence[Bundle], measured: Mapping[str, Measured]) -> list[dict[str, Any]]:
    """A row for each bundle. One that was not found has None for every number.

    An asymmetry is (left - right) / (left + right), and stands in both sides' rows.
    """
    columns = ["streamlines", "volume_ml", "length_mm", *MEASURES, *(f"{name}_asymmetry" for name in ASYMMETRIES)]
    rows: dict[str, dict[str, Any]] = {}
    for bundle in bundles:
        row = rows[bundle.name] = {"bundle": bundle.name, "status": bundle.status, **dict.fromkeys(columns)}
        if bundle.tracks and (own := measured.get(bundle.name)):
            row |= {"streamlines": len(bundle.tracks), "volume_ml": own.volume_ml, "length_mm": own.length_mm}
            row |= {name: float(own.profiles[name].mean()) for name in MEASURES}
        row["detail"] = bundle.detail
    for left, right in ((rows[one], rows[other]) for one, other in pairs(list(measured))):
        for name in ASYMMETRIES:
            total = left[name] + right[name]
            left[f"{name}_asymmetry"] = right[f"{name}_asymmetry"] = (
                (left[name] - right[name]) / total if total else None
            )
    return [{key: rounded(value) for key, value in row.items()} for row in rows.values()]


def node_rows(bundles: Sequence[Bundle], measured: Mapping[str, Measured]) -> list[dict[str, Any]]:
    """A row for each node of each bundle, counted from 0."""
    return [
        {"bundle": bundle.name, "node": node}
        | {name: own and rounded(float(own.profiles[name][node])) for name in MEASURES}
        for bundle in bundles
        for own in [measured.get(bundle.name)]
        for node in range(NODES)
    ]


@cache
def _lobes() -> np.ndarray:
    """(384, PADDED): takes an FOD to its integral over the cone about each direction, and over the opposite one."""
    _, directions, bases = cones()
    return np.asarray(bases.sum(axis=2) * np.float32(2 * 4 * np.pi / len(directions)))


@njit(cache=True, nogil=True, fastmath=True)
def _sum(
    points: np.ndarray,
    directions: np.ndarray,
    fods: np.ndarray,
    maps: np.ndarray,
    rows: np.ndarray,
    to_rows: np.ndarray,
    lookup: np.ndarray,
    lobes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to (NODES, C + 1) `sums` the maps, and then the density of the lobe, at (S, NODES, 3) points."""
    fod, values = np.empty(PADDED, np.float32), np.empty(maps.shape[1], np.float32)
    for line in range(len(points)):
        for node in range(len(sums)):
            point, direction = points[line, node], directions[line, node]
            interpolate(maps, rows, to_rows, point[0], point[1], point[2], values)
            interpolate(fods, rows, to_rows, point[0], point[1], point[2], fod)
            lobe = lobes[nearest_direction(lookup, direction[0], direction[1], direction[2]) % len(lobes)]
            density = np.float32(0)
            for index in range(PADDED):
                density += lobe[index] * fod[index]
            for index in range(len(values)):
                sums[node, index] += values[index]
            sums[node, -1] += density
