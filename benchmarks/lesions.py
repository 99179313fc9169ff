"""A simulated subject whose bundle is pushed aside by a mass, or severed, or thinned."""

from dataclasses import replace

import numpy as np

from kqfold.physics.simulator.anatomy import NAMES
from kqfold.physics.simulator.signal import diffusion_signal, draw_microstructure
from kqfold.physics.simulator.subject import WHITE_MATTER_B0
from kqfold.tracts.volumes import move


def world(anatomy):
    return move(anatomy.grid.affine, np.argwhere(anatomy.mask).astype(float))


def middle(anatomy, bundle, share=0.5):
    """A point on the bundle's centre line, this share of the way along its main axis, and its direction there."""
    weights, points = anatomy.bundle_fraction(bundle), world(anatomy)
    along = points @ np.linalg.eigh(np.cov(points.T, aweights=weights))[1][:, -1]
    near = weights * (np.abs(along - np.quantile(along[weights > 0.2], share)) < 3)
    centre = np.average(points, axis=0, weights=near)
    voxel = np.argmin(np.linalg.norm(points - centre, axis=1) + 99 * (weights < 0.1))
    return centre, anatomy.directions[voxel, np.argmax(anatomy.bundles[voxel] == NAMES.index(bundle))]


def with_lesion(anatomy, centre, radius, tissues=(0, 0.6, 0.4)):
    """A sphere with no fibres."""
    inside = (np.linalg.norm(world(anatomy) - centre, axis=1) < radius)[:, None]
    return replace(
        anatomy,
        tissues=np.where(inside, np.array(tissues, "f4"), anatomy.tissues),
        fractions=anatomy.fractions * ~inside,
    )


def with_mass(anatomy, centre, radius):
    """A sphere that has grown from a point, and pushed the tissue outwards without compressing it."""

    def before(points):
        distance = np.linalg.norm(points - centre, axis=-1, keepdims=True) + 1e-6
        return centre + (points - centre) / distance * np.cbrt(np.maximum(distance**3 - radius**3, 1e-3))

    points = world(anatomy)
    rows = np.zeros(anatomy.mask.shape, int)
    rows[anatomy.mask] = np.arange(len(points))
    source = rows[tuple(np.rint(move(np.linalg.inv(anatomy.grid.affine), before(points))).astype(int).T)]
    jacobians = np.stack([before(points + step) - before(points - step) for step in 0.1 * np.eye(3)], -1) / 0.2
    directions = np.linalg.solve(jacobians + 1e-6 * np.eye(3), anatomy.directions[source].mT).mT
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True) + 1e-9
    fields = {name: getattr(anatomy, name)[source] for name in ("points", "tissues", "fractions", "bundles")}
    return with_lesion(replace(anatomy, directions=directions.astype("f4"), **fields), centre, radius)


def with_loss(anatomy, bundle, share):
    """That share of the bundle's fibres is gone, and fluid has taken its place."""
    lost = anatomy.fractions * (anatomy.bundles == NAMES.index(bundle)) * np.float32(share)
    tissues = anatomy.tissues + lost.sum(axis=1, keepdims=True) * np.array([-1, 0, 1], "f4")
    return replace(anatomy, fractions=anatomy.fractions - lost, tissues=tissues)


def scanned(anatomy, gradients, snr=30.0, seed=0):
    """(X, Y, Z, N) with Rician noise."""
    dense = np.zeros((*anatomy.grid.shape, len(gradients)), "f4")
    dense[anatomy.mask] = WHITE_MATTER_B0 * diffusion_signal(anatomy, draw_microstructure(anatomy, None), gradients)
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *dense.shape), "f4") * (WHITE_MATTER_B0 / snr)
    return np.hypot(dense + real, imaginary)
