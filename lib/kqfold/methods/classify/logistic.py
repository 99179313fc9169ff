"""The baseline that the networks have to beat: logistic regression on the tensors' matrix logarithms."""

import numpy as np

from kqfold.manifolds.spd_formulas import COLUMNS, ROWS
from kqfold.methods.classify.linear import Linear


class LogEuclideanLogistic(Linear):
    """The method `logistic`. Its features are the six entries of each tensor's matrix logarithm."""

    label = "Log-Euclidean logistic"

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """(..., 3, 3) -> (..., 6)"""
        values, vectors = np.linalg.eigh(inputs.astype(np.float64))
        return ((vectors * np.log(values)[..., None, :]) @ vectors.mT)[..., ROWS, COLUMNS]

    def shares(self, inputs: np.ndarray) -> np.ndarray:
        return ((self.features(inputs) - self.features(self.typical)) * self.slopes).sum(-1)
