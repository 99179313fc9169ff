"""A volume predicted from the rest of its shell by a Gaussian process (Andersson and Sotiropoulos, 2015)."""

import numpy as np
from scipy.special import eval_legendre

_MEAN_VARIANCE = 1e6  # against that of degree 2: nothing is assumed of a voxel's mean
_DECAY_PER_B = 8e-5  # white matter's power in each even degree over that in the one before, for each s/mm^2
_MAX_DECAY = 0.35
_NOISE_RATIOS = (0.03, 0.1, 0.3, 1.0, 3.0, 30.0)  # of noise to the variance of degree 2
_CHUNK_VALUES = 4_000_000


def precision(signal: np.ndarray, directions: np.ndarray, b: float) -> np.ndarray:
    """(n, n) inverse covariance of one shell, with the noise under which its (V, n) signal best predicts itself."""
    cosines, decay = directions @ directions.T, min(_DECAY_PER_B * b, _MAX_DECAY)
    terms = [decay**order * eval_legendre(2 * order + 2, cosines) for order in range(4)]
    kernel = _MEAN_VARIANCE + (b > 0) * np.sum(terms, axis=0)
    some = signal[:: len(signal) // 2000 + 1].astype(float)
    candidates = [np.linalg.inv(kernel + noise * np.eye(len(kernel))) for noise in _NOISE_RATIOS]
    return np.asarray(min(candidates, key=lambda each: np.median(np.mean(residuals(some, each) ** 2, axis=0))))


def residuals(signal: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """(V, n) each sample less its prediction from the others, given their `precision`."""
    mean = signal.mean(axis=1, keepdims=True)  # taken out, so that single precision is enough
    return np.asarray((signal - mean) @ (inverse / np.diag(inverse)).astype(signal.dtype))


def impute(signal: np.ndarray, lost: np.ndarray, inverse: np.ndarray) -> None:
    """Replace the (V, n) flagged samples by their prediction from the rest. A voxel that has none is left."""
    counts = lost.sum(axis=1)
    for count in np.unique(counts[(counts > 0) & (counts < lost.shape[1])]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, len(alike) * count * lost.shape[1] // _CHUNK_VALUES + 1):
            columns = np.nonzero(lost[rows])[1].reshape(len(rows), count)
            pull = np.take_along_axis((signal[rows] * ~lost[rows]) @ inverse, columns, axis=1)
            block = inverse[columns[:, :, None], columns[:, None, :]]
            signal[rows[:, None], columns] = np.maximum(-np.linalg.solve(block, pull[..., None])[..., 0], 0)
