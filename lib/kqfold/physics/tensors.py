"""Diffusion tensors, and the scalars and directions that come from them."""

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.tensors import as_tensors, design_matrix, log_signal

_CHUNK = 256  # voxels whose working arrays stay in cache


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


def fractional_anisotropy(tensors: np.ndarray) -> np.ndarray:
    """(..., 3, 3) -> (...) in [0, 1]. A zero tensor gives 0."""
    squares = np.einsum("...ij,...ij->...", tensors, tensors)
    deviation = squares - 3 * mean_diffusivity(tensors) ** 2
    return np.asarray(np.sqrt(np.clip(1.5 * deviation / np.where(squares > 0, squares, 1), 0, 1)))


def principal_directions(tensors: np.ndarray) -> np.ndarray:
    """(..., 3, 3) -> (..., 3): the eigenvector of the largest eigenvalue."""
    return np.asarray(np.linalg.eigh(tensors)[1][..., -1])
