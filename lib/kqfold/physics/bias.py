"""The model of a bias field: a low-order polynomial of position, in the log domain."""

from itertools import product

import numpy as np

ORDER = 3
VOXELS_A_DEGREE = 10  # along an axis; over a shorter run a polynomial would follow anatomy
VOXELS_A_TERM = 30


def polynomials(position: np.ndarray, voxels: int) -> np.ndarray:
    """(V, 3) voxel indices -> (V, terms) monomials: as many as their extent, and `voxels` data, can bear.

    So a slab of a few slices gets a cubic in its plane and at most a slope across it.
    """
    span = np.ptp(position, axis=0)
    scaled = 2 * (position - position.min(axis=0)) / span.clip(1) - 1
    limits = np.ceil(span / VOXELS_A_DEGREE).astype(int).clip(max=ORDER)
    for order in range(ORDER, -1, -1):
        powers = [p for p in product(*(range(limit + 1) for limit in limits)) if sum(p) <= order]
        if len(powers) * VOXELS_A_TERM <= voxels:
            break
    x, y, z = (np.vander(axis, ORDER + 1, increasing=True).T.copy() for axis in scaled.T)
    return np.array([x[i] * y[j] * z[k] for i, j, k in powers]).T
