"""Constant-solid-angle diffusion ODFs (Aganj et al., Magn Reson Med 2010).

They need no response function, so those of different people and scanners are on one scale.
"""

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.sphere import sh
from kqfold.tracts.volumes import Floats

SMOOTHNESS = 0.006  # weight of the Laplace-Beltrami penalty, which also lets few directions give 45 coefficients
_LEGENDRE_AT_ZERO = np.array([1, -1 / 2, 3 / 8, -5 / 16, 35 / 128])  # l = 0, 2, ... 8


def log_diffusivities(signal: Floats, gradients: Gradients) -> tuple[Floats, Floats]:
    """ln(-ln S/S0) (V, M) on the shell of most directions (of those, the highest), and its directions (M, 3)."""
    counts = np.bincount(gradients.shell)[1:]
    shell = gradients.shell == 1 + np.flatnonzero(counts == counts.max())[-1]
    baseline = signal[:, gradients.shell == 0].mean(axis=1, keepdims=True)
    attenuation = np.clip(signal[:, shell] / np.maximum(baseline, np.finfo(np.float32).tiny), 1e-3, 1 - 1e-3)
    return np.log(-np.log(attenuation)), gradients.directions[shell]


def fit_odfs(values: Floats, directions: Floats) -> Floats:
    """SH coefficients (..., 45) of ODFs with unit integral, from `log_diffusivities` (..., M) along (..., M, 3).

    The map is affine, so the ODF of a mean of values is the mean of their ODFs.
    """
    degrees = sh.degrees()
    laplacian = degrees * (degrees + 1.0)
    basis = sh.basis(directions)
    normal = basis.mT @ basis + SMOOTHNESS * np.diag(laplacian**2)
    odfs = np.linalg.solve(normal, basis.mT @ values[..., None])[..., 0]
    odfs *= -laplacian * _LEGENDRE_AT_ZERO[degrees // 2] / (8 * np.pi)
    odfs[..., 0] = (4 * np.pi) ** -0.5
    return np.asarray(odfs)
