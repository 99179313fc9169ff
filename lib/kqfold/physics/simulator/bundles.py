"""A bundle as a field: how much of each point it fills, and which way it runs there."""

import numpy as np
from scipy import ndimage

from kqfold.physics.simulator.catalogue import Bundle

CELL = 2.5  # mm, of the lattice that streamlines are gathered on
MARGIN = 3  # cells
STREAMLINES = 160
STEPS = 24  # from one station to the next


def tube_samples(bundle: Bundle, random: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
    """Points (P, 3) that fill the tube, and each one's tangent (P, 3), whose length is the volume it stands for."""
    stations = np.array(bundle.stations, float)
    if random is not None:
        stations[:, :3] += random.normal(0, 1.5, (len(stations), 3))
        stations[:, 3:] *= random.lognormal(0, 0.1, 2) * random.lognormal(0, 0.07, (len(stations), 2))
    # Reflecting the ends through themselves lets the spline leave them straight.
    padded = np.pad(stations, ((2, 2), (0, 0)), "reflect", reflect_type="odd")
    along = np.linspace(2, len(stations) + 1, STEPS * (len(stations) - 1))
    curve = np.stack([ndimage.map_coordinates(column, [along], mode="nearest") for column in padded.T], 1)
    heading = np.gradient(curve[:, :3], axis=0)
    thick = np.cross(heading, bundle.wide)
    wide = np.cross(thick, heading)
    wide *= curve[:, 3:4] / np.linalg.norm(wide, axis=1, keepdims=True)
    thick *= curve[:, 4:5] / np.linalg.norm(thick, axis=1, keepdims=True)

    seed = np.arange(STREAMLINES)[:, None, None] + 0.5
    radius, angle = np.sqrt(seed / STREAMLINES), seed * np.pi * (3 - np.sqrt(5))  # a sunflower fills a disc evenly
    points = curve[:, :3] + radius * (np.cos(angle) * wide + np.sin(angle) * thick)
    area = np.pi * curve[:, 3:4] * curve[:, 4:5] / STREAMLINES
    return points.reshape(-1, 3), (np.gradient(points, axis=1) * area).reshape(-1, 3)


def bundle_field(
    bundle: Bundle, points: np.ndarray, random: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of these (V, 3) template points: the indices of those in the bundle, its occupancy there, and its direction."""
    samples, tangents = tube_samples(bundle, random)
    origin = samples.min(0) - MARGIN * CELL
    cells = np.rint((samples - origin) / CELL).astype(int)
    shape = cells.max(0) + MARGIN + 1
    flat = np.ravel_multi_index(tuple(cells.T), tuple(shape))
    flow = np.stack([np.bincount(flat, column, shape.prod()).reshape(shape) for column in tangents.T]) / CELL**3
    flow = ndimage.gaussian_filter(flow, 0.7, axes=(1, 2, 3), truncate=3)

    near = np.arange(len(points))
    for axis in range(3):
        place = (points[near, axis] - origin[axis]) / CELL
        near = near[(place > 0) & (place < shape[axis] - 1)]
    lattice = ((points[near] - origin) / CELL).T
    reached = flow.any(0)[tuple(np.rint(lattice).astype(int))]
    vectors = np.stack([ndimage.map_coordinates(part, lattice[:, reached], order=1) for part in flow], 1)
    filled = np.linalg.norm(vectors, axis=1)
    inside = filled > 0.12
    # Smoothing blurred the tube's wall; this draws it in again.
    occupancy = np.clip((filled[inside] - 0.12) / 0.6, 0, 1)
    return near[reached][inside], occupancy, vectors[inside] / filled[inside, None]
