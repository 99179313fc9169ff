"""The diffusion tensor model in its log-linear form.

The reader's axis check fits it by ordinary least squares; `physics.tensors` adds weights.
"""

import numpy as np

from kqfold.data.gradients import Gradients

_ROWS, _COLUMNS = np.triu_indices(3)
_ELEMENT = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
_FLOOR = 1e-4  # of a voxel's highest signal: keeps the logarithm of zero or less finite


def design_matrix(gradients: Gradients) -> np.ndarray:
    """(N, 7) from a tensor's six elements in um^2/ms, and log S0, to the log signal."""
    products = gradients.directions[:, _ROWS] * gradients.directions[:, _COLUMNS]
    products[:, _ROWS != _COLUMNS] *= 2
    return np.column_stack([-gradients.bvals[:, None] / 1000 * products, np.ones(len(gradients))])


def log_signal(signal: np.ndarray) -> np.ndarray:
    """(V, N) logarithm of the signal over each voxel's highest, so that gain plays no part."""
    highest = signal.max(axis=1, keepdims=True)
    return np.asarray(np.log(np.maximum(signal / np.where(highest > 0, highest, 1), _FLOOR)))


def as_tensors(parameters: np.ndarray) -> np.ndarray:
    """(V, 7) parameters of `design_matrix` -> (V, 3, 3)."""
    return parameters[:, _ELEMENT]
