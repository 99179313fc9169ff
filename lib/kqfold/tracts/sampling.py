"""Tensors and ODFs at each position of each tract, in the template's axes.

No image is resampled. The atlas's points move into the scan and share their weight among the voxels
round them, so interpolating and averaging are one weighted mean, taken on the manifold.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from kqfold.data.scan import Scan
from kqfold.manifolds.spd_formulas import frechet_mean
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.odfs import fit_odfs, log_diffusivities
from kqfold.tracts.registration import Registration
from kqfold.tracts.settings import POSITIONS
from kqfold.tracts.volumes import Floats, move

MIN_COVERAGE = 0.75  # of a position's volume; with less, its mean would be of another place than in other scans
MIN_DIFFUSIVITY = 0.05  # µm²/ms. Noise gives lower eigenvalues, whose logarithms would rule the mean.


def sample(scan: Scan, tensors: Floats, atlas: TractAtlas, registration: Registration) -> tuple[Floats, Floats]:
    """From the scan's tensors (V, 3, 3): tensors (T, P, 3, 3) and ODFs (T, P, 45), NaN where not covered."""
    voxels, weights = _members(scan, atlas, registration.to_scan(atlas.points))
    covered = weights.sum(axis=1) >= MIN_COVERAGE
    means, odfs = np.full((len(covered), 3, 3), np.nan), np.full((len(covered), 45), np.nan)
    if covered.any():
        weights = weights[covered] / weights[covered].sum(axis=1, keepdims=True)
        used, members = np.unique(voxels[covered], return_inverse=True)
        # Finite strain: a position turns with the rotation of its mean Jacobian, and is not stretched.
        left, _, right = np.linalg.svd(atlas.mean(registration.jacobians(atlas.points))[covered])
        to_scan = left @ right
        means[covered] = to_scan.mT @ frechet_mean(_positive(tensors[used])[members], weights) @ to_scan
        values, directions = log_diffusivities(scan.signal[used], scan.gradients)
        odfs[covered] = fit_odfs(np.einsum("bn,bnm->bm", weights, values[members]), directions @ to_scan)
    return ((means + means.mT) / 2).reshape(-1, POSITIONS, 3, 3), odfs.reshape(-1, POSITIONS, 45)


def _positive(tensors: Floats) -> Floats:
    values, vectors = np.linalg.eigh(tensors)
    return np.asarray((vectors * np.maximum(values, MIN_DIFFUSIVITY)[..., None, :]) @ vectors.mT)


def _members(scan: Scan, atlas: TractAtlas, points: Floats) -> tuple[NDArray[np.integer], Floats]:
    """Each place's rows of `scan.signal` and their trilinear weights, both (T * P, M), padded with zeros.

    Weight that falls outside the mask or the image is lost, so a place's total is its coverage.
    """
    rows = np.pad(scan.unmask(np.arange(1, len(scan.signal) + 1)), 1) - 1  # -1 outside
    indices = move(np.linalg.inv(scan.grid.affine), points) + 1
    lower = np.floor(indices).astype(int)
    keys, shares = [], []
    for corner in itertools.product((0, 1), repeat=3):
        row = rows[tuple(np.clip(lower + corner, 0, np.array(rows.shape) - 1).T)]
        share = atlas.weights * np.prod(1 - np.abs(lower + corner - indices), axis=1)
        keys.append((atlas.places * len(scan.signal) + row)[row >= 0])
        shares.append(share[row >= 0])
    pairs, pair = np.unique(np.concatenate(keys), return_inverse=True)
    places, row = np.divmod(pairs, len(scan.signal))
    slots = np.arange(len(places)) - np.searchsorted(places, places)
    shape = (len(atlas.tracts) * POSITIONS, slots.max(initial=0) + 1)
    voxels, weights = np.zeros(shape, int), np.zeros(shape)
    voxels[places, slots], weights[places, slots] = row, np.bincount(pair, np.concatenate(shares))
    return voxels, weights
