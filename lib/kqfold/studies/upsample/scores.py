"""The PCCNN poster's scores of a short scan that a method has completed, or of what it has made of one."""

import numpy as np

from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.metrics.fod import acc, white_matter
from kqfold.metrics.signal import psnr, signal_mae
from kqfold.physics.csd import msmt_csd
from kqfold.physics.noddi import MAPS, fit_noddi
from kqfold.physics.responses import Responses
from kqfold.physics.ss3t import ss3t_csd
from kqfold.physics.unsupervised import fit_responses
from kqfold.sphere import sh
from kqfold.studies.upsample.protocol import Scoring


def middle_slices(mask: np.ndarray, count: int | None) -> np.ndarray:
    """(X, Y, Z) bool: the mask in its middle axial slices, or all of it."""
    filled = np.flatnonzero(mask.any(axis=(0, 1)))
    start = max(len(filled) - (count or len(filled)), 0) // 2
    return mask & np.isin(np.arange(mask.shape[2]), filled[start:][:count])


def full_responses(full: Scan) -> Responses:
    """A full scan's responses, with grey matter's even for one shell, which SS3T-CSD needs."""
    return Responses(full.gradients.shells, *fit_responses(full))


class Scorer:
    """Scores predictions against one full scan, whose responses serve every fit so that only the signal differs.

    Only voxels `within` a mask (X, Y, Z) are scored, if one is given.
    """

    def __init__(self, full: Scan, scoring: Scoring, within: np.ndarray | None = None) -> None:
        self.scoring, self.table, self.responses = scoring, full.gradients, full_responses(full)
        self.region = middle_slices(full.mask if within is None else within, scoring.slices)
        self.truth = full.signal if np.array_equal(self.region, full.mask) else full.within(self.region).signal
        tissues = msmt_csd(self.truth, self.table, self.responses)
        self.white = white_matter(tissues)
        if not self.white.any():
            raise InputError(
                "The slices that are scored hold no white matter. Raise scoring.slices, or check the mask."
            )
        self._every = np.arange(len(self.table))
        self._references: dict[tuple[str, bytes], np.ndarray] = {}
        if not self._takes_ss3t(self._every):
            self._references["fods", self._every.tobytes()] = tissues[self.white, : sh.COEFFICIENTS]

    def scores(
        self, measured: np.ndarray, wanted: np.ndarray, signal: np.ndarray, predicted: np.ndarray | None
    ) -> dict[str, float]:
        """Score the region's `signal` (R, M) in the `measured` volumes, with any `predicted` (R, T) in the `wanted`.

        The reference is fitted to every volume of the shells that those lie on.
        """
        scores = {}
        signal, volumes = signal[self.white], measured
        if predicted is not None:
            scores = self._signal_scores(predicted, wanted)
            # In the scan's order, so that NODDI's kernels serve any number of measured directions.
            order = np.argsort(volumes := np.r_[measured, wanted])
            signal, volumes = np.c_[signal, predicted[self.white]].take(order, 1), volumes[order]
        shells = np.flatnonzero(np.isin(self.table.shell, self.table.shell[np.r_[measured, wanted]]))
        for kind in ("fods", "noddi") if self.scoring.noddi else ("fods",):
            scores |= self._compare(kind, self._fit(kind, signal, volumes), shells)
        return scores

    def estimate_scores(self, kind: str, estimate: np.ndarray) -> dict[str, float]:
        """Score the region's FODs (R, 45) or NODDI maps (R, 3) against those of the whole scan."""
        return self._compare(kind, estimate[self.white], self._every)

    def _signal_scores(self, predicted: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
        truth = self.truth.take(wanted, 1)
        b0 = self.truth[:, self.table.b0]
        return {"signal_mae": signal_mae(predicted, truth, b0), "psnr": psnr(predicted, truth)}

    def _compare(self, kind: str, fitted: np.ndarray, volumes: np.ndarray) -> dict[str, float]:
        if (key := (kind, volumes.tobytes())) not in self._references:
            self._references[key] = self._fit(kind, self.truth[self.white].take(volumes, 1), volumes)
        reference = self._references[key]
        errors = np.abs(reference - fitted).mean(axis=0, dtype=float)
        if kind == "noddi":
            return {f"{name.lower()}_error": float(error) for name, error in zip(MAPS, errors, strict=True)}
        return {"acc": float(acc(reference, fitted).mean()), "afd_error": float(errors[0] * np.sqrt(4 * np.pi))}

    def _fit(self, kind: str, signal: np.ndarray, volumes: np.ndarray) -> np.ndarray:
        table = self.table.select(volumes)
        if kind == "noddi":
            return fit_noddi(signal, table)
        solve = ss3t_csd if self._takes_ss3t(volumes) else msmt_csd
        return solve(signal, table, self.responses)[:, : sh.COEFFICIENTS]

    def _takes_ss3t(self, volumes: np.ndarray) -> bool:
        return self.scoring.single_shell_csd == "ss3t" and len(set(self.table.shell[volumes])) == 2
