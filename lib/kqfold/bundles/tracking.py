"""Probabilistic tracking on FODs, each streamline guided by one of an atlas's.

A step goes to the mean direction of the FOD within a cone, plus noise. The guide only tilts that cone, which chooses
the lobe at a crossing. It never pulls a streamline towards itself, and a streamline ends where the subject's FOD does
not support it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from kqfold.data.grid import Grid
from kqfold.jit import njit
from kqfold.sphere import healpix, sh

PADDED = 48  # coefficients, so that a voxel's fill whole vector registers
CONE = 64  # directions of the 768: those within 33 degrees
_CONE_COSINE = np.float32(np.cos(np.radians(30)))  # weights fall to zero here, inside every cone's edge
_LOOKUP = 32  # cells along each axis of the table from a unit vector to the nearest of the 768
_DISPLACED_MM = 6.0  # further from the guide counts as this far, so that a detour round a mass costs little
_MEAN_AMPLITUDE = (4 * np.pi) ** -0.5  # for each unit of the l=0 coefficient
MOST_STEPS = 250  # each way from a seed


class Rules(NamedTuple):
    """How streamlines move and end."""

    step_mm: float = 1.0
    noise: float = 0.09  # radians at each step, along each axis
    cutoff: float = 0.065  # the least amplitude of a normalised FOD, in which a bundle's core has 0.3 or more
    contrast: float = 1.15  # and the least against its mean over the sphere, so that isotropy supports no direction
    gap_steps: int = 2  # under the cutoff, that are bridged
    guidance: float = 0.6  # the guide's weight in the cone's axis, against 1 for the last step
    reach_mm: float = 12.0  # from the guide, past which a streamline is another bundle's
    overshoot_mm: float = 3.0  # beyond the guide's end


@dataclass(frozen=True, eq=False)
class Field:
    """A mask's values, as the kernels interpolate them."""

    values: np.ndarray  # (1 + V, C) float32; row 0 is zero, and stands for all outside the mask
    rows: np.ndarray  # (X + 2, Y + 2, Z + 2) int32
    to_rows: np.ndarray  # (3, 4) float32 from world mm to their indices

    @classmethod
    def of(cls, values: np.ndarray, mask: np.ndarray, grid: Grid, width: int) -> Self:
        padded = np.zeros((len(values) + 1, width), np.float32)
        padded[1:, : values.shape[1]] = values
        rows = np.pad(mask.astype(np.int32), 1)
        rows[rows > 0] = np.arange(1, len(values) + 1)
        to_rows = np.linalg.inv(grid.affine)[:3]
        to_rows[:, 3] += 1
        return cls(padded, rows, to_rows.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Tracks:
    """S streamlines, each running the way of its guide."""

    points: np.ndarray  # (P, 4) world mm, and the place along the guide from 0 to 1, which never falls
    starts: np.ndarray  # (S,) each one's first point
    stops: np.ndarray  # (S,) and the one after its last
    fit: np.ndarray  # (S, 2) the geometric mean of the FOD's amplitude along it, and its mean mm from its guide

    @classmethod
    def joined(cls, parts: Sequence["Tracks"]) -> "Tracks":
        """Of parts that `select` gave."""
        stops = np.concatenate([part.stops - part.starts for part in parts]).cumsum()
        points, fit = (np.concatenate([getattr(part, name) for part in parts]) for name in ("points", "fit"))
        return cls(points, np.r_[0, stops][:-1], stops, fit)

    def __len__(self) -> int:
        return len(self.starts)

    def select(self, chosen: np.ndarray) -> "Tracks":
        """Some streamlines, by index or flag, with no points but theirs."""
        counts = (self.stops - self.starts)[chosen]
        stops = counts.cumsum()
        rows = np.repeat(self.stops[chosen] - stops, counts) + np.arange(counts.sum())
        return Tracks(self.points[rows], stops - counts, stops, self.fit[chosen])

    def spans(self) -> np.ndarray:
        """(S, 2) the places along its guide at which each begins and ends."""
        return np.c_[self.points[self.starts, 3], self.points[self.stops - 1, 3]]

    def streamlines(self) -> list[np.ndarray]:
        """Each (P, 3) in world mm."""
        return [self.points[start:stop, :3] for start, stop in zip(self.starts, self.stops, strict=True)]

    def at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(S, K, 3) where each passes these rising places along its guide, and its unit direction there."""
        points, directions = np.empty((2, len(self.starts), len(places), 3), np.float32)
        _at(self.points, self.starts, self.stops, places, points, directions)
        return points, directions


def track(
    fods: Field, guides: np.ndarray, chosen: np.ndarray, seeds: np.ndarray, rules: Rules, random: np.random.Generator
) -> Tracks:
    """One streamline from each seed, both ways.

    Args:
        fods: normalised, in MRtrix3's basis and world axes, with the width PADDED.
        guides: (G, P, 3) in the scan's world mm.
        chosen: (S, 2) for each seed, its guide and the point of that guide which it lies beside.
        seeds: (S, 3) world mm.
    """
    points = np.empty((len(seeds), 2 * MOST_STEPS + 1, 4), np.float32)
    ends, fit = np.empty((len(seeds), 2), np.int32), np.empty((len(seeds), 2), np.float32)
    noise = random.standard_normal((2**14 + 2 * MOST_STEPS + 1, 3), np.float32) * np.float32(rules.noise)
    offsets = random.integers(2**14, size=len(seeds))  # drawing afresh for each step would take longer than the step
    tangents = np.gradient(guides, axis=1)
    tangents /= np.linalg.norm(tangents, axis=2, keepdims=True) + 1e-9
    arrays = (np.ascontiguousarray(each, np.float32) for each in (guides, tangents, seeds))
    _track(fods.values, fods.rows, fods.to_rows, *cones(), *arrays, chosen, noise, offsets, rules, points, ends, fit)
    starts, stops = ends.T + np.arange(len(seeds)) * points.shape[1]
    return Tracks(points.reshape(-1, 4), starts, stops, fit)


@cache
def cones() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A table (L, L, L) of the nearest of 768 directions, their cones (768, 3, CONE), and bases (384, PADDED, CONE)."""
    half = healpix.hemisphere()
    sphere = np.vstack([half, -half])
    cells = np.moveaxis(np.indices((_LOOKUP,) * 3), 0, -1) + (0.5 - _LOOKUP / 2)
    nearest = (cells.astype(np.float32) @ sphere.T.astype(np.float32)).argmax(axis=-1)
    members = sphere[np.argsort(-half @ sphere.T, axis=1, kind="stable")[:, :CONE]]
    basis = np.pad(sh.basis(members), ((0, 0), (0, 0), (0, PADDED - sh.COEFFICIENTS)))
    directions = np.ascontiguousarray(np.vstack([members, -members]).mT, np.float32)
    return nearest.astype(np.int16), directions, np.ascontiguousarray(basis.mT, np.float32)


@njit(cache=True, forceinline=True)
def nearest_direction(lookup: np.ndarray, x: float, y: float, z: float) -> int:
    half = _LOOKUP / 2 - 1e-3
    return int(lookup[int((x + 1) * half), int((y + 1) * half), int((z + 1) * half)])


@njit(cache=True, fastmath=True)
def interpolate(
    values: np.ndarray, rows: np.ndarray, to_rows: np.ndarray, x: float, y: float, z: float, out: np.ndarray
) -> None:
    """Put a `Field`'s trilinear values at a world point into `out`."""
    out[:] = 0
    a = to_rows[0, 0] * x + to_rows[0, 1] * y + to_rows[0, 2] * z + to_rows[0, 3]
    b = to_rows[1, 0] * x + to_rows[1, 1] * y + to_rows[1, 2] * z + to_rows[1, 3]
    c = to_rows[2, 0] * x + to_rows[2, 1] * y + to_rows[2, 2] * z + to_rows[2, 3]
    if 0 <= a < rows.shape[0] - 1 and 0 <= b < rows.shape[1] - 1 and 0 <= c < rows.shape[2] - 1:
        i, j, k = int(a), int(b), int(c)
        for corner in range(8):
            di, dj, dk = corner >> 2, corner >> 1 & 1, corner & 1
            weight = np.float32(abs(1 - di - a + i) * abs(1 - dj - b + j) * abs(1 - dk - c + k))
            row = values[rows[i + di, j + dj, k + dk]]
            for index in range(len(out)):
                out[index] += weight * row[index]


@njit(cache=True, fastmath=True, error_model="numpy")
def unit(x: float, y: float, z: float) -> tuple[float, float, float]:
    scale = np.float32(1) / np.sqrt(np.float32(x * x + y * y + z * z + 1e-20))
    return np.float32(x * scale), np.float32(y * scale), np.float32(z * scale)  # type: ignore[return-value]


@njit(cache=True, fastmath=True, error_model="numpy")
def _mean_direction(
    fod: np.ndarray, cone: np.ndarray, basis: np.ndarray, x: float, y: float, z: float, amplitudes: np.ndarray
) -> tuple[float, float, float, float]:
    """The FOD's mean direction and amplitude in a cone about (x, y, z), weighted by the amplitude squared."""
    amplitudes[:] = 0
    for index in range(sh.COEFFICIENTS):
        for member in range(CONE):
            amplitudes[member] += fod[index] * basis[index, member]
    zero = np.float32(0)
    mx, my, mz, total, level = zero, zero, zero, np.float32(1e-12), zero
    for member in range(CONE):
        amplitude = max(amplitudes[member], zero)
        nearness = max(cone[0, member] * x + cone[1, member] * y + cone[2, member] * z - _CONE_COSINE, zero)
        weight = amplitude * amplitude * nearness
        mx, my, mz = mx + weight * cone[0, member], my + weight * cone[1, member], mz + weight * cone[2, member]
        total, level = total + weight, level + weight * amplitude
    return mx / total, my / total, mz / total, level / total  # type: ignore[return-value]


@njit(cache=True, fastmath=True)
def _squared_distance(point: np.ndarray, x: float, y: float, z: float) -> float:
    return float((point[0] - x) ** 2 + (point[1] - y) ** 2 + (point[2] - z) ** 2)


@njit(cache=True, fastmath=True, error_model="numpy")
def _ahead(guide: np.ndarray, along: np.ndarray, at: int, x: float, y: float, z: float) -> float:
    """The mm by which a point lies further along the guide than its point `at`."""
    return float(
        (x - guide[at, 0]) * along[at, 0] + (y - guide[at, 1]) * along[at, 1] + (z - guide[at, 2]) * along[at, 2]
    )


@njit(cache=True, fastmath=True, error_model="numpy")
def _place(guide: np.ndarray, at: int, ahead: float) -> float:
    """From 0 to 1, the place along a guide that is so many mm ahead of its nearest point, `at`."""
    other = guide[at + 1 if at + 1 < len(guide) else at - 1]
    fraction = ahead / np.sqrt(_squared_distance(guide[at], other[0], other[1], other[2]) + 1e-6)
    return float((at + min(max(fraction, -0.5), 0.5)) / (len(guide) - 1))


@njit(cache=True, nogil=True, error_model="numpy")
def _at(
    points: np.ndarray, starts: np.ndarray, stops: np.ndarray, places: np.ndarray, found: np.ndarray, ways: np.ndarray
) -> None:
    for line in range(len(starts)):
        at, first, last = starts[line], starts[line], stops[line] - 1
        for node, place in enumerate(places):
            while at + 1 < last and points[at + 1, 3] < place:
                at += 1
            share = min(max((place - points[at, 3]) / (points[at + 1, 3] - points[at, 3] + 1e-9), 0), 1)
            behind, ahead = points[max(at - 2, first)], points[min(at + 3, last)]  # five steps' noise partly cancels
            direction = unit(ahead[0] - behind[0], ahead[1] - behind[1], ahead[2] - behind[2])
            for axis in range(3):
                found[line, node, axis] = points[at, axis] + share * (points[at + 1, axis] - points[at, axis])
                ways[line, node, axis] = direction[axis]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _track(
    values: np.ndarray,
    rows: np.ndarray,
    to_rows: np.ndarray,
    lookup: np.ndarray,
    directions: np.ndarray,
    bases: np.ndarray,
    guides: np.ndarray,
    tangents: np.ndarray,
    seeds: np.ndarray,
    chosen: np.ndarray,
    noise: np.ndarray,
    offsets: np.ndarray,
    rules: Rules,
    points: np.ndarray,
    ends: np.ndarray,
    fit: np.ndarray,
) -> None:
    fod, amplitudes = np.empty(PADDED, np.float32), np.empty(CONE, np.float32)
    last, step = guides.shape[1] - 1, np.float32(rules.step_mm)
    for seed in range(len(seeds)):
        guide, along, line = guides[chosen[seed, 0]], tangents[chosen[seed, 0]], points[seed]
        for axis in range(3):  # numba takes two seconds to compile the assignment of a slice
            line[MOST_STEPS, axis] = seeds[seed, axis]
        line[MOST_STEPS, 3] = chosen[seed, 1] / last
        logs, away, count = 0.0, 0.0, 0
        for way in (-1, 1):
            x, y, z = seeds[seed, 0], seeds[seed, 1], seeds[seed, 2]
            at = chosen[seed, 1]
            dx, dy, dz = unit(way * along[at, 0], way * along[at, 1], way * along[at, 2])
            pull, kept = np.float32(way * rules.guidance), 0
            for taken in range(1, MOST_STEPS + 1):
                dx, dy, dz = unit(dx + pull * along[at, 0], dy + pull * along[at, 1], dz + pull * along[at, 2])
                interpolate(values, rows, to_rows, x + dx * step / 2, y + dy * step / 2, z + dz * step / 2, fod)
                nearest = nearest_direction(lookup, dx, dy, dz)
                mx, my, mz, level = _mean_direction(
                    fod, directions[nearest], bases[nearest % len(bases)], dx, dy, dz, amplitudes
                )
                is_supported = level >= max(rules.cutoff, rules.contrast * fod[0] * _MEAN_AMPLITUDE)
                if is_supported:
                    dx, dy, dz = mx, my, mz
                elif taken - kept > rules.gap_steps:
                    break
                place = MOST_STEPS + way * taken
                jitter = noise[offsets[seed] + place]
                dx, dy, dz = unit(dx + jitter[0], dy + jitter[1], dz + jitter[2])
                x, y, z = x + step * dx, y + step * dy, z + step * dz
                distance = _squared_distance(guide[at], x, y, z)
                for point in range(at + way, last + 1 if way > 0 else -1, way):
                    further = _squared_distance(guide[point], x, y, z)
                    if further >= distance:
                        break
                    at, distance = point, further
                ahead = _ahead(guide, along, at, x, y, z)
                if distance > rules.reach_mm**2 or (
                    at == (last if way > 0 else 0) and way * ahead > rules.overshoot_mm
                ):
                    break
                line[place, 0], line[place, 1], line[place, 2], line[place, 3] = (
                    x,
                    y,
                    z,
                    _place(guide, at, ahead),
                )
                line[place, 3] = way * max(way * line[place, 3], way * line[place - way, 3])
                logs, count = logs + np.log(max(level, rules.cutoff / 2)), count + 1
                away += min(np.sqrt(distance), _DISPLACED_MM)
                if is_supported:
                    kept = taken
            ends[seed, (way + 1) // 2] = MOST_STEPS + way * kept + (way + 1) // 2
        fit[seed, 0], fit[seed, 1] = np.exp(logs / max(count, 1)), away / max(count, 1)
