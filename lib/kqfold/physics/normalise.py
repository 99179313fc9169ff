"""Multi-tissue intensity and bias-field normalisation in the log domain (Raffelt et al., 2017).

Every brain voxel is full of some tissue. So the sum of the tissue densities, each times a balance
factor, should be the same everywhere, and what is smooth in its logarithm is gain and bias field.
Fibre that has given way to other tissue or to fluid leaves the sum as it was, and a local fall in
the sum is an outlier: neither enters the field.
"""

import numpy as np

from kqfold.errors import InputError
from kqfold.physics.bias import polynomials
from kqfold.sphere import sh

FULL_VOXEL = (4 * np.pi) ** -0.5  # the l=0 coefficient of a unit integral
MAX_VOXELS = 50_000  # in the fit, which has at most 22 unknowns
BALANCE_PRIOR = 1e-3  # the pull of each log balance factor to zero, against the mean squared residual
ROUNDS = 30
MAX_EXTRAPOLATION = 0.2  # of the log field, beyond its range in the voxels that were fitted
MIN_TISSUE_SHARE = 1e-4  # a tissue with less, as GM of a single shell, is absent and gets no balance factor
MAD_TO_SD = 1.4826  # for Gaussian residuals
HUBER, TUKEY = 0.5, 4  # where each robust loss bends or ends, in standard deviations


def intensity_field(tissues: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(V,) gain times smooth bias, from the (V, 47) CSD coefficients of the voxels of `mask` in C order.

    `tissues / field[:, None]` compares across scans that were deconvolved with the same responses.
    """
    densities = np.asarray(tissues[:, [0, sh.COEFFICIENTS, sh.COEFFICIENTS + 1]], float).clip(0)
    total = densities.sum(axis=1)
    filled = np.flatnonzero(np.isfinite(total) & (total > 0))
    if not len(filled):
        raise InputError("No voxel of the mask has any tissue, so there is no intensity to normalise. Check the mask.")
    terms = polynomials(np.argwhere(mask), len(filled))
    sample = filled[:: -(-len(filled) // MAX_VOXELS)]
    coefficients, trusted = _fit(densities[sample], terms[sample])
    log_field = terms @ coefficients
    # Where no voxel held it, as in an empty corner of the mask, a polynomial may run away.
    held = log_field[sample[trusted]]
    log_field = log_field.clip(held.min() - MAX_EXTRAPOLATION, held.max() + MAX_EXTRAPOLATION)
    return (np.exp(log_field) / FULL_VOXEL).astype(np.float32)


def _fit(densities: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log field's coefficients, and which voxels were no outliers, by reweighted Gauss-Newton steps.

    The weights see only residuals, so a polynomial added to the log data is added to the result exactly.
    """
    densities = densities[:, (densities / densities.sum(axis=1, keepdims=True)).mean(axis=0) > MIN_TISSUE_SHARE]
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
            spread = max(MAD_TO_SD * np.median(np.abs(residual)), 1e-3)
            # First Huber's convex loss, which finds the bulk of the voxels; then Tukey's, which ignores the rest.
            distance = np.abs(residual) / spread
            weights = 1 / distance.clip(HUBER) if round_ < ROUNDS // 3 else (1 - (distance / TUKEY) ** 2).clip(0) ** 2
        jacobian = np.hstack([terms, -(balanced / total[:, None]) @ contrasts])
        weighted = jacobian.T * (weights / weights.sum())
        unknowns += np.linalg.lstsq(weighted @ jacobian + prior, weighted @ residual - prior @ unknowns, rcond=1e-10)[0]
    return unknowns[:size], weights > 0
