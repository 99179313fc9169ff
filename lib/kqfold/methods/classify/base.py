"""What a classifier must do, and the rule for missing data that all of them share."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from kqfold.manifolds.spd_formulas import frechet_mean
from kqfold.methods.base import Method
from kqfold.methods.registry import MethodSettings, Reads
from kqfold.training.model import read_description


def balancing_weights(labels: np.ndarray) -> np.ndarray:
    """Weights of mean one that give each label half of the total, so that a score of zero favours neither."""
    return np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))


class Classifier(Method):
    """Inputs are tensors (S, T, P, 3, 3), ODFs (S, T, P, 45) or covariates (S, P), and NaN where missing.

    A missing input takes the training scans' mean there: the Fréchet mean for tensors. One that no training scan has
    is ignored in every scan. A subclass sees only filled inputs, and its constructor gets `tracts` and `positions`.
    """

    task = "classify"
    reads: ClassVar[Reads] = "tensors"
    typical: np.ndarray  # the training scans' mean input
    seen: np.ndarray  # where any of them had data, in a shape that broadcasts over it

    @classmethod
    def check_settings(cls, settings: MethodSettings, device: str) -> None:
        shape = read_description(settings.start).get("shape", {}) if settings.start else {"tracts": 12, "positions": 26}
        cls.build(settings, device, **shape)

    def learn(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        """Fit to inputs whose labels (S,) are True for patients."""
        raise NotImplementedError

    def log_odds(self, inputs: np.ndarray) -> np.ndarray:
        """(S,): for being a patient, were patients and controls equally common."""
        raise NotImplementedError

    def shares(self, inputs: np.ndarray) -> np.ndarray:
        """(S, T, P): each position's part in the difference between a scan's log odds and the typical scan's."""
        raise NotImplementedError

    def fit(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        """Train on inputs that may have gaps. `labels` (S,) are True for patients."""
        if self.settings.epochs == 0:  # the model of `start` as it is, with its own training scans' mean
            return
        present = self._present(inputs)
        self.seen = np.asarray(present.any(0))
        if self.reads == "tensors":
            mean = frechet_mean(np.moveaxis(inputs, 0, -3), np.moveaxis(present[..., 0, 0], 0, -1))
            neutral = np.eye(3)
        else:
            mean = np.where(present, inputs, 0).sum(0) / np.maximum(present.sum(0), 1)
            neutral = np.eye(1, inputs.shape[-1])[0] * (self.reads == "odfs")  # an isotropic ODF, or a zero
        self.typical = np.where(self.seen, mean, neutral).astype(np.float32)
        self.learn(self.filled(inputs), labels)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """(S,) log odds of being a patient, from inputs that may have gaps."""
        return self.log_odds(self.filled(inputs))

    def explain(self, inputs: np.ndarray) -> np.ndarray:
        """(S, T, P) attributions of the log odds to positions, from inputs that may have gaps."""
        return self.shares(self.filled(inputs))

    def filled(self, inputs: np.ndarray) -> np.ndarray:
        """The inputs, with each missing position imputed by the training mean."""
        return np.where(self._present(inputs) & self.seen, inputs, self.typical).astype(np.float32)

    def _present(self, inputs: np.ndarray) -> np.ndarray:
        return np.isfinite(inputs).all(tuple(range(3, inputs.ndim)), keepdims=True)

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"typical": self.typical, "seen": self.seen}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.typical, self.seen = state["typical"], state["seen"]
        super().load_state({name: array for name, array in state.items() if name not in ("typical", "seen")})
