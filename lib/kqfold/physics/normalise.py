"""Multi-tissue intensity and bias-field normalisation in the log domain (Raffelt et al., 2017).

Every brain voxel is full of some tissue. So the sum of the tissue densities, each times a balance
factor, should be the same everywhere, and what is smooth in its logarithm is gain and bias field.
Fibre that has given way to other tissue or to fluid leaves the sum as it was, and a local fall in
the sum is an outlier: neither enters the field.
"""

from itertools import product

import numpy as np

from kqfold.errors import InputError
from kqfold.sphere import sh

FULL_VOXEL = (4 * np.pi) ** -0.5  # the l=0 coefficient of a unit integral
ORDER = 3  # of the polynomial
VOXELS_A_DEGREE = 10  # along an axis; over a shorter run a polynomial would follow anatomy
VOXELS_A_TERM = 30
MAX_VOXELS = 50_000
BALANCE_PRIOR = 1e-3  # the pull of each log balance factor to zero, against the mean squared residual
ROUNDS = 30


def intensity_field(tissues: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(V,) gain times smooth bias, from the (V, 47) CSD coefficients of the voxels of `mask` in C order.

    `tissues / field[:, None]` compares across scans that were deconvolved with the same responses.
    """
    densities = np.asarray(tissues[:, [0, sh.COEFFICIENTS, sh.COEFFICIENTS + 1]], float).clip(0)
    total = densities.sum(axis=1)
    filled = np.flatnonzero(np.isfinite(total) & (total > 0))
    if not len(filled):
        raise InputError("No voxel of the mask has any tissue, so there is no intensity to normalise. Check the mask.")
    terms = _polynomials(mask, len(filled))
    sample = filled[:: -(-len(filled) // MAX_VOXELS)]
    coefficients, trusted = _fit(densities[sample], terms[sample])
    log_field = terms @ coefficients
    # Where no voxel held it, as in an empty corner of the mask, a polynomial may run away.
    held = log_field[sample[trusted]]
    return (np.exp(log_field.clip(held.min() - 0.2, held.max() + 0.2)) / FULL_VOXEL).astype(np.float32)


def _polynomials(mask: np.ndarray, voxels: int) -> np.ndarray:
    """(V, terms) monomials of position, as many as the mask's extent and `voxels` data can bear."""
    position = np.argwhere(mask)
    span = np.ptp(position, axis=0)
    position = 2 * (position - position.min(axis=0)) / span.clip(1) - 1
    limits = np.ceil(span / VOXELS_A_DEGREE).astype(int).clip(max=ORDER)
    for order in range(ORDER, -1, -1):
        powers = [p for p in product(*(range(limit + 1) for limit in limits)) if sum(p) <= order]
        if len(powers) * VOXELS_A_TERM <= voxels:
            break
    x, y, z = (np.vander(axis, ORDER + 1, increasing=True).T.copy() for axis in position.T)
    return np.array([x[i] * y[j] * z[k] for i, j, k in powers]).T


def _fit(densities: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log field's coefficients, and which voxels were no outliers, by reweighted Gauss-Newton steps.

    The weights see only residuals, so a polynomial added to the log data is added to the result exactly.
    """
    densities = densities[:, (densities / densities.sum(axis=1, keepdims=True)).mean(axis=0) > 1e-4]
    count, size = densities.shape[1], terms.shape[1]
    # The balance factors' product is one; else they could trade with the field's constant.
    contrasts = np.linalg.svd(np.ones((1, count)))[2][1:].T
    prior = np.diag(np.r_[np.zeros(size), np.full(count - 1, BALANCE_PRIOR)])
    unknowns, weights = np.zeros(size + count - 1), np.ones(len(densities))
    for round_ in range(ROUNDS):
        balanced = densities * np.exp(contrasts @ unknowns[size:])
        total = balanced.sum(axis=1)
        residual = np.log(total) - terms @ unknowns[:size]
        if round_:
            spread = max(1.4826 * np.median(np.abs(residual)), 1e-3)
            # First a convex loss, which finds the bulk of the voxels; then Tukey's, which ignores the rest.
            distance = np.abs(residual) / spread
            weights = 1 / distance.clip(0.5) if round_ < ROUNDS // 3 else (1 - (distance / 4) ** 2).clip(0) ** 2
        jacobian = np.hstack([terms, -(balanced / total[:, None]) @ contrasts])
        weighted = jacobian.T * (weights / weights.sum())
        unknowns += np.linalg.lstsq(weighted @ jacobian + prior, weighted @ residual - prior @ unknowns, rcond=1e-10)[0]
    return unknowns[:size], weights > 0
