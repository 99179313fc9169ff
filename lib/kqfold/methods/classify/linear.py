"""Ridge logistic regression on standardised features: what the two baselines share."""

from collections.abc import Mapping

import numpy as np

from kqfold.methods.classify.base import Classifier, balancing_weights
from kqfold.methods.registry import Size

# Standardising must not magnify a feature that varies only by rounding, as the off-diagonals of AFQ's tensors do.
MIN_STD = 1e-3


class Linear(Classifier):
    """Logistic regression with an L2 `penalty`, which is scikit-learn's 1 / C."""

    def __init__(self, size: Size, tracts: int, positions: int, penalty: float = 1.0) -> None:
        super().__init__(size)
        if not penalty > 0:
            raise ValueError("penalty must be positive")
        self.penalty = penalty
        self.slopes, self.intercept = np.zeros(0), np.zeros(1)

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """(S, ...) float64 features of the inputs: by default, the inputs themselves."""
        return inputs.astype(np.float64)

    def learn(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        from sklearn.linear_model import LogisticRegression  # slow to import, and prediction does without

        features = self.features(inputs)
        centre, spread = features.mean(0), np.maximum(features.std(0), MIN_STD)
        standard = ((features - centre) / spread).reshape(len(features), -1)
        model = LogisticRegression(C=1 / self.penalty, max_iter=2000).fit(standard, labels, balancing_weights(labels))
        self.slopes = model.coef_.reshape(centre.shape) / spread
        self.intercept = model.intercept_ - (self.slopes * centre).sum()

    def log_odds(self, inputs: np.ndarray) -> np.ndarray:
        return self.features(inputs).reshape(len(inputs), -1) @ self.slopes.ravel() + self.intercept

    @property
    def weight_count(self) -> int:
        return self.slopes.size + 1

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"slopes": self.slopes, "intercept": self.intercept}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        super().load_state(state)
        self.slopes, self.intercept = state["slopes"], state["intercept"]
