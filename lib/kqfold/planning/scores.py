"""A fit's errors against a reference, and how much of them is the reference's own noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kqfold.metrics.crossings import ReferencePeaks
from kqfold.metrics.fod import ERROR_CAP, acc, squared_error
from kqfold.planning.reference import Fit, Reference
from kqfold.planning.settings import SCORES
from kqfold.planning.tracts import PilotTracts

FEWEST_CROSSINGS = 100  # with fewer, the standard error of `resolved` can be over 0.05
NOISE_SHARE = 0.5  # of a squared error, from which the score says more of the reference than of the protocol
SQUARED = ("acc", "nmse")  # 1 - acc grows as a squared error does. The others are absolute errors


class Scorer:
    """Scores fits of the same V voxels as a reference's, in the (V,) `white` ones and along any tracts."""

    def __init__(self, reference: Reference, white: np.ndarray, tracts: PilotTracts | None = None) -> None:
        self.reference, self.white, self.tracts = reference, white, tracts
        self.peaks = ReferencePeaks.of(reference.fit.fods[white], (half.fods[white] for half in reference.pair))
        self._means = self._tract_means(reference.fit)

    def scores(self, fit: Fit) -> dict[str, float]:
        """Each of SCORES that applies. FODs are first scaled to the reference's median density."""
        crossings = self.peaks.scores(fit.fods[self.white])
        found = self._errors(self.reference.fit, self._means, fit)
        found |= {name: float(values.mean()) if len(values) else np.nan for name, values in crossings.items()}
        return {name: found[name] for name in SCORES if name in found}

    def noise(self) -> dict[str, float]:
        """As `<score>_noise`, about what a faultless method would score; and how sure the reference's fibres are."""
        first, second = self.reference.pair
        apart = self._errors(first, self._tract_means(first), second)
        floors = {name: error / (4 if name in SQUARED else 2) for name, error in apart.items()}
        # Spearman and Brown's reliability of the whole from that of its halves. Its root is the correlation with truth.
        floors["acc"] = float(np.sqrt(2 * max(apart["acc"], 0) / (1 + abs(apart["acc"]))))
        return {f"{name}_noise": floors[name] for name in SCORES if name in floors} | {
            "crossings": int(self.peaks.crossings.sum()),
            "sure_fibres": float(self.peaks.sure.sum() / max(self.peaks.fibres.sum(), 1)),
        }

    def _tract_means(self, fit: Fit) -> dict[str, np.ndarray]:
        return self.tracts.means(fit) if self.tracts else {}

    def _errors(self, truth: Fit, true_means: Mapping[str, np.ndarray], fit: Fit) -> dict[str, float]:
        white = self.white
        true_fods, fods = truth.fods[white], fit.fods[white]
        gain = np.median(true_fods[:, 0]) / max(np.median(fods[:, 0]), 1e-12)
        errors = {
            "acc": acc(true_fods, fods),
            "nmse": squared_error(true_fods, gain * fods),
            "density_error": _relative(true_fods[:, 0], gain * fods[:, 0]),
            "fa_error": np.abs(truth.maps["fa"] - fit.maps["fa"])[white],
            "md_error": _relative(truth.maps["md"][white], fit.maps["md"][white]),
        }
        if means := self._tract_means(fit):
            errors["tract_density_error"] = _relative(true_means["fibre_density"], gain * means["fibre_density"])
            errors["tract_fa_error"] = np.abs(true_means["fa"] - means["fa"])
            errors["tract_md_error"] = _relative(true_means["md"], means["md"])
        return {name: float(values.mean()) for name, values in errors.items()}


def _relative(truth: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.asarray(np.minimum(np.abs(truth - values) / truth.mean(), ERROR_CAP))


def limited_by_noise(row: Mapping[str, Any]) -> list[str]:
    """The scores of a row of protocols.tsv that its reference is too noisy to measure."""

    def squared(name: str, value: float) -> float:
        error = 1 - value if SCORES[name].higher_is_better else value
        return error if name in SQUARED else error**2

    def is_limited(name: str) -> bool:
        if name == "resolved":
            return bool(row["crossings"] < FEWEST_CROSSINGS)
        noise = row.get(f"{name}_noise")
        return noise is not None and squared(name, noise) >= NOISE_SHARE * squared(name, row[name])

    return [name for name in SCORES if name in row and is_limited(name)]
