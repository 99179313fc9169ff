"""The ISBI 2013 HARDI challenge phantom (Caruyer et al.) as an Anatomy, from Phantomas's geometry file."""

import json

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial import KDTree

from kqfold.data.grid import Grid
from kqfold.physics.simulator.anatomy import NAMES, POPULATIONS, Anatomy

RADIUS, VOXEL, SIDE = 50.0, 2.0, 52


def centre_line(bundle):
    """Points and unit tangents. The curve meets the phantom's surface at right angles."""
    points = np.reshape(bundle["control_points"], (-1, 3))
    steps = np.diff(points, axis=0)
    inner = {"symmetric": steps[:-1] + steps[1:], "incoming": steps[:-1], "outgoing": steps[1:]}[bundle["tangents"]]
    tangents = np.vstack([-points[0], inner, points[-1]])
    length = np.r_[0, np.linalg.norm(steps, axis=1).cumsum()]
    spline = CubicHermiteSpline(length, points, tangents / np.linalg.norm(tangents, axis=1, keepdims=True))
    along = np.linspace(0, length[-1], 300)
    heading = spline(along, 1)
    return spline(along), heading / np.linalg.norm(heading, axis=1, keepdims=True)


def phantom(path):
    """The anatomy, with grey matter between the bundles, and each bundle's two ends (K, 2, 3) and radius (K,)."""
    geometry = json.loads(path.read_text())
    affine = np.diag([VOXEL, VOXEL, VOXEL, 1.0])
    affine[:3, 3] = -VOXEL * (SIDE - 1) / 2
    points = np.indices((SIDE,) * 3).reshape(3, -1).T * VOXEL + affine[:3, 3]
    mask = np.linalg.norm(points, axis=1) < RADIUS
    points = points[mask]

    def filled(depth):
        return np.clip(0.5 + depth / VOXEL, 0, 1)

    shares, headings, ends, radii = [], [], [], []
    for bundle in geometry["fiber_geometries"].values():
        line, tangents = centre_line(bundle)
        distance, nearest = KDTree(line).query(points, distance_upper_bound=bundle["radius"] + VOXEL)
        shares.append(filled(bundle["radius"] - distance))
        headings.append(tangents[nearest % len(line)])
        ends.append(line[[0, -1]])
        radii.append(bundle["radius"])
    shares, headings = np.stack(shares, 1), np.stack(headings, 1)
    order = np.argsort(-shares, 1)[:, :POPULATIONS]
    fractions = np.take_along_axis(shares, order, 1)
    fractions /= np.maximum(fractions.sum(1, keepdims=True), 1)
    white = fractions.sum(1)
    pools = geometry["isotropic_regions"].values()
    fluid = np.max([filled(pool["radius"] - np.linalg.norm(points - pool["center"], axis=1)) for pool in pools], 0)
    tissues = np.stack([white, (1 - white) * (1 - fluid), (1 - white) * fluid], 1)
    directions = np.take_along_axis(headings, order[..., None], 1)
    arrays = (array.astype("f4") for array in (points, tissues, fractions, directions))
    grid = Grid.of((SIDE,) * 3, affine)
    anatomy = Anatomy(grid, mask.reshape(grid.shape), *arrays, order % NAMES.index("radial"))
    return anatomy, np.array(ends), np.array(radii)
