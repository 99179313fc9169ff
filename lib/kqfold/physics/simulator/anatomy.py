"""One subject's tissues and true fibres on a voxel grid."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from kqfold.data.grid import Grid
from kqfold.physics.simulator.bundles import bundle_field
from kqfold.physics.simulator.catalogue import BUNDLES
from kqfold.physics.simulator.waves import Waves

POPULATIONS = 4  # the most that one voxel holds
# White matter outside the named bundles: fibres that fan out to the cortex, and short ones that run under it.
NAMES = (*BUNDLES, "radial", "tangential")
CORTEX = 3.0  # mm
CENTRE = np.array([0.0, -17.0, 12.0])
Triple = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Per-voxel arrays follow the mask's C order."""

    grid: Grid
    mask: np.ndarray  # (X, Y, Z) the brain, with the CSF around it
    points: np.ndarray  # (V, 3) where each voxel lies in the template, mm
    tissues: np.ndarray  # (V, 3) volume fractions of white matter, grey matter and CSF
    fractions: np.ndarray  # (V, POPULATIONS) each fibre population's share of the voxel, largest first; sums to WM's
    directions: np.ndarray  # (V, POPULATIONS, 3) unit vectors in world axes
    bundles: np.ndarray  # (V, POPULATIONS) indices into NAMES

    def bundle_fraction(self, name: str) -> np.ndarray:
        """(V,) the share of each voxel that this bundle fills."""
        return (self.fractions * (self.bundles == NAMES.index(name))).sum(1)


def brain_grid(voxel: float, slices: int | None = None) -> Grid:
    """A grid around the whole brain, or that many axial slices through the centrum semiovale."""
    shape = np.ceil(np.array([156, 192, 144]) / voxel).astype(int)
    middle = CENTRE.copy()
    if slices:
        shape[2], middle[2] = slices, 32
    affine = np.diag([voxel, voxel, voxel, 1.0])
    affine[:3, 3] = middle - voxel * (shape - 1) / 2
    return Grid.of(tuple(shape), affine)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _depth(points: np.ndarray, centre: Triple, radii: Triple, power: float = 2.0) -> np.ndarray:
    """(V,) roughly how far each point lies inside an ellipsoid, in mm. A higher power makes it boxier."""
    offset = points - np.array(centre, "f4")
    level = (np.abs(offset / np.array(radii, "f4")) ** power).sum(1) ** (1 / power) + 1e-6
    return (np.linalg.norm(offset, axis=1) + 1e-6 * min(radii)) * (1 / level - 1)


def _outline(points: np.ndarray) -> np.ndarray:
    """(V,) depth below the brain's envelope: a cerebrum narrowing to the front, temporal lobes, cerebellum, stem."""
    x, y, z = points.T
    folded = np.stack([np.abs(x), y, z], 1)
    tapered = np.stack([x * (1 + 0.0018 * (y + 20)), y, z], 1)
    parts = [
        _depth(tapered, (0, -17, 22), (66, 84, 52), 2.25) - np.maximum(-12 - z + np.maximum(y, 0) / 20, 0),
        _depth(folded, (42, -22, -12), (24, 44, 21)),
        _depth(folded, (20, -60, -33), (28, 26, 18)),
        _depth(points, (0, -24, -22), (19, 17, 32)),
    ]
    return np.maximum.reduce(parts)


def _deform(world: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Where (V, 3) world points lie in the template, and that map's (V, 3, 3) Jacobian."""
    turn = np.cross(np.eye(3), random.normal(0, np.radians(3), 3))
    rotation = np.linalg.solve(np.eye(3) - turn / 2, np.eye(3) + turn / 2)
    linear = rotation * random.uniform(0.99, 1.07) * random.uniform(0.98, 1.03, 3)
    warp = Waves(random, 110, 3)
    points = (world - CENTRE) @ linear.T + CENTRE + random.normal(0, 1, 3) + 1.5 * warp(world)
    return points.astype("f4"), (linear.astype("f4") + 1.5 * warp.gradient(world))


def draw_anatomy(grid: Grid, random: np.random.Generator | None) -> Anatomy:
    """A new subject. With no generator, the template: undeformed, and smooth as an average of many brains is."""
    world = np.indices(grid.shape).reshape(3, -1).T @ grid.affine[:3, :3].T + grid.affine[:3, 3]
    points, jacobian = (world.astype("f4"), None) if random is None else _deform(world, random)
    depth = _outline(points)
    mask = depth > -2
    points, depth = points[mask], depth[mask]
    edge = float(grid.voxel_size.mean()) / 5  # of a logistic step about as wide as a voxel

    fractions = np.zeros((len(points), POPULATIONS), "f4")
    directions = np.zeros((len(points), POPULATIONS, 3), "f4")
    bundles = np.zeros((len(points), POPULATIONS), np.int16)

    def add(name: str, voxels: np.ndarray, weight: np.ndarray, direction: np.ndarray) -> None:
        weakest = fractions[voxels].argmin(1)
        wins = weight > fractions[voxels, weakest]
        slots = voxels[wins], weakest[wins]
        fractions[slots], directions[slots], bundles[slots] = weight[wins], direction[wins], NAMES.index(name)

    for name, bundle in BUNDLES.items():
        voxels, occupancy, direction = bundle_field(bundle, points, random)
        add(name, voxels, occupancy * bundle.density * (1 if random is None else random.lognormal(0, 0.15)), direction)
    bundled = np.minimum(fractions.sum(1), 1)

    pia, wall = _pia(points, depth, bundled, random)
    tissues = _tissues(points, pia, bundled, edge, 1 if random is None else random.uniform(0.8, 1.25))

    outward = _unit(points - np.stack([18 * np.tanh(points[:, 0] / 5), 0.5 * points[:, 1] - 8, 0 * depth + 10], 1))
    noise = Waves(random, 45, 8)(points) if random is not None else np.tile([0, 0, 0, 1, 0, 0, 0, 0], (len(points), 1))
    radial = _unit(outward + 0.2 * noise[:, :3] + wall)
    tangential = _unit(np.cross(radial, noise[:, 3:6]) + 0.25 * noise[:, 6:7] * radial + 1e-6)
    rest, share = (1.02 - 0.75 * bundled) ** 2, 0.65 * expit(2.5 * noise[:, 7] + 0.3)
    add("radial", np.arange(len(points)), rest * (1 - share), radial)
    add("tangential", np.arange(len(points)), rest * share, tangential)

    order = np.argsort(-fractions, 1)
    fractions, bundles = np.take_along_axis(fractions, order, 1), np.take_along_axis(bundles, order, 1)
    directions = np.take_along_axis(directions, order[..., None], 1)
    if jacobian is not None:
        directions = _unit(np.linalg.solve(jacobian[mask], directions.mT).mT)
    fractions[fractions < 0.03 * fractions[:, :1]] = 0
    fractions *= tissues[:, :1] / fractions.sum(1, keepdims=True)
    return Anatomy(grid, mask.reshape(grid.shape), points, tissues, fractions, directions, bundles)


def _pia(
    points: np.ndarray, depth: np.ndarray, bundled: np.ndarray, random: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    """(V,) depth below the folded surface, and (V, 3) the pull of a sulcus's wall on the fibres that end in it."""
    x, y, z = points.T
    above_callosum = _depth(points * np.array([0, 1, 1], "f4"), (0, -7, -2), (1, 46, 35), 3)
    fissure = np.maximum(np.abs(x) - 1, np.where((z > -8) | (y > 10), above_callosum, CORTEX * 3))
    pia = np.minimum(depth, fissure)
    if random is None:
        return pia - 2.5 * (1 - bundled) * expit((12 - pia) / 3), np.zeros_like(points)
    # Sulci are the sheets where a random field is zero, down to a depth that varies, and they spare the bundles.
    folds = Waves(random, 30, 2, 24)
    field, slope = folds(points), folds.gradient(points)[:, 0]
    distance = np.abs(field[:, 0]) / np.sqrt((slope**2).sum(1) + 0.004)
    floor = (20 + 4 * field[:, 1]) * (1 - 0.45 * bundled) * expit((z + 18) / 4)
    sulcus = np.hypot(distance, np.maximum(np.minimum(depth, 2 * fissure + 4) - floor, 0)) - 0.6
    wall = -np.sign(field[:, :1]) * _unit(slope) * np.exp(-np.maximum(sulcus - CORTEX, 0) / 2)[:, None]
    return np.minimum(pia, sulcus), wall * np.tanh(distance / 2)[:, None]


def _tissues(points: np.ndarray, pia: np.ndarray, bundled: np.ndarray, edge: float, ventricles: float) -> np.ndarray:
    """(V, 3) fractions of white matter, grey matter and CSF."""
    x, y, z = points.T
    folded = np.stack([np.abs(x), y, z], 1)
    # Each lateral ventricle arches under the callosum and swings outwards behind.
    arched = np.stack([np.abs(x) - 0.007 * np.minimum(y, 0) ** 2, y, z + 0.006 * (y + 10) ** 2], 1)
    fluid = np.maximum(
        _depth(arched, (8, -12, 17), (7 * ventricles, 36, 5.5 * ventricles)),
        _depth(points, (0, -12, 2), (2.5 * ventricles, 13, 8)),
    )
    nuclei = np.maximum.reduce(
        [
            _depth(folded, (11, -19, 5), (9, 14, 8)),
            _depth(folded, (28, 1, 1), (6, 16, 10)),
            _depth(folded, (12, 11, 8), (5, 10, 8)),
            np.minimum(_depth(folded, (22, -62, -35), (32, 28, 20)), 3),
        ]
    )
    solid = expit(pia / edge) * expit(-fluid / edge)
    white = solid * expit((pia - CORTEX) / (1.3 * edge)) * (1 - 0.85 * expit(nuclei / edge) * (1 - 0.8 * bundled))
    return np.stack([white, solid - white, 1 - solid], 1).astype("f4")
