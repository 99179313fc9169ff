"""Diffusion tensors, and the scalars and directions that come from them."""

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.table import fixes_a_tensor
from kqfold.data.tensors import as_tensors, design_matrix, log_signal
from kqfold.sphere import healpix, sh

_CHUNK = 256  # voxels whose working arrays stay in cache
# The b-values at which tensors are usually measured. Below, perfusion and noise prevail; above, kurtosis.
USUAL_B = (650, 1550)
STANDARD_B = 1000  # what tensor measures stand for when a scan has no such shell
# ADC(g) = g'Dg is an SH series of degree 2. This takes D's nine elements to it, scaled so that MD comes first.
_AXES = healpix.hemisphere(2)
TO_SERIES = np.linalg.lstsq(
    np.sqrt(4 * np.pi) * sh.basis(_AXES, 2), (_AXES[:, :, None] * _AXES[:, None]).reshape(-1, 9)
)[0].T
FROM_SERIES = np.linalg.pinv(TO_SERIES)


def tensor_volumes(gradients: Gradients) -> tuple[np.ndarray, float | None]:
    """Which (N,) volumes tensor measures are fitted to, and the b-value of the lowest usual shell, if there is one.

    The volumes are b=0 and that shell, else the shell nearest to STANDARD_B. If its directions can't fix a tensor, the
    next nearest shells join it.
    """
    shells = gradients.shells[1:]
    usual = shells[(shells >= USUAL_B[0]) & (shells <= USUAL_B[1])]
    b = float(usual[0]) if len(usual) else None
    chosen = gradients.b0
    for shell in 1 + np.argsort(np.abs(np.log(shells / (b or STANDARD_B)))):
        chosen = chosen | (gradients.shell == shell)
        if fixes_a_tensor(gradients.select(chosen)):
            break
    return chosen, b


def fit_tensors(signal: np.ndarray, gradients: Gradients) -> np.ndarray:
    """(V, N) -> (V, 3, 3) in world axes and um^2/ms, by weighted least squares on all volumes.

    The weights are the squared signals that an unweighted fit predicts. Noise can leave a tensor
    with a negative eigenvalue, and a voxel with no signal gives zeros.
    """
    design = design_matrix(gradients)
    inverse = np.linalg.pinv(design).T
    outer = np.einsum("ni,nj->nij", design, design).reshape(len(design), -1)
    ridge = 1e-12 * np.eye(7)  # keeps the odd degenerate voxel solvable
    tensors = np.zeros((len(signal), 3, 3))
    for start in range(0, len(signal), _CHUNK):
        logs = log_signal(signal[start : start + _CHUNK]).astype(float)
        logs -= logs.max(axis=1, keepdims=True)
        weights = np.exp(2 * np.minimum(logs @ inverse @ design.T, 1))
        normal = (weights @ outer).reshape(-1, 7, 7) + ridge
        parameters = np.linalg.solve(normal, ((weights * logs) @ design)[..., None])[..., 0]
        tensors[start : start + _CHUNK] = as_tensors(parameters)
    return tensors


def mean_diffusivity(tensors: np.ndarray) -> np.ndarray:
    """(..., 3, 3) -> (...)."""
    return np.asarray(np.trace(tensors, axis1=-2, axis2=-1) / 3)


def anisotropic_part(tensors: np.ndarray) -> np.ndarray:
    """(..., 3, 3) the tensors less their mean diffusivity."""
    return np.asarray(tensors - mean_diffusivity(tensors)[..., None, None] * np.eye(3))


def fractional_anisotropy(tensors: np.ndarray) -> np.ndarray:
    """(..., 3, 3) -> (...) in [0, 1]. A zero tensor gives 0."""
    squares = np.einsum("...ij,...ij->...", tensors, tensors)
    deviation = squares - 3 * mean_diffusivity(tensors) ** 2
    return np.asarray(np.sqrt(np.clip(1.5 * deviation / np.where(squares > 0, squares, 1), 0, 1)))


def principal_directions(tensors: np.ndarray) -> np.ndarray:
    """(..., 3, 3) -> (..., 3): the eigenvector of the largest eigenvalue."""
    return np.asarray(np.linalg.eigh(tensors)[1][..., -1])
