"""The poster's scores of a short scan that a method has completed."""

from dataclasses import dataclass

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.metrics.fod import acc, white_matter
from kqfold.metrics.signal import psnr, signal_mae
from kqfold.physics.csd import msmt_csd
from kqfold.physics.noddi import ODI, fit_noddi
from kqfold.physics.responses import Responses
from kqfold.physics.ss3t import ss3t_csd
from kqfold.physics.unsupervised import fit_responses
from kqfold.sphere import sh
from kqfold.tasks.upsample.protocol import Scoring


def middle_slices(mask: np.ndarray, count: int | None) -> np.ndarray:
    """(X, Y, Z) bool: the mask in its middle axial slices, or all of it."""
    filled = np.flatnonzero(mask.any(axis=(0, 1)))
    start = max(len(filled) - (count or len(filled)), 0) // 2
    return mask & np.isin(np.arange(mask.shape[2]), filled[start:][:count])


@dataclass(frozen=True)
class _Fits:
    fods: np.ndarray  # (W, 45)
    dispersion: np.ndarray | None  # (W,)


class Judge:
    """Holds a full scan. Its responses serve every fit, so that only the signal differs between methods."""

    def __init__(self, full: Scan, scoring: Scoring) -> None:
        self.scoring, self.table = scoring, full.gradients
        self.responses = Responses(self.table.shells, *fit_responses(full))
        self.region = middle_slices(full.mask, scoring.slices)
        self.truth = full.within(self.region).signal
        self.white = white_matter(msmt_csd(self.truth, self.table, self.responses))
        if not self.white.any():
            raise InputError(
                "The slices that are scored hold no white matter. Raise scoring.slices, or check the mask."
            )
        self._references: dict[bytes, _Fits] = {}

    def scores(
        self, measured: np.ndarray, wanted: np.ndarray, signal: np.ndarray, predicted: np.ndarray | None
    ) -> dict[str, float]:
        """Score the region's `signal` (R, M) in the `measured` volumes, with any `predicted` (R, T) in the `wanted`.

        The reference is fitted to every volume of the shells that those lie on.
        """
        scores = {}
        signal, volumes = signal[self.white], measured
        if predicted is not None:
            truth = self.truth[:, wanted]
            scores = {
                "signal_mae": signal_mae(predicted, truth, self.truth[:, self.table.b0]),
                "psnr": psnr(predicted, truth),
            }
            signal, volumes = np.c_[signal, predicted[self.white]], np.r_[measured, wanted]
        fits = self._fit(signal, self.table.select(volumes))
        reference = self._reference(np.isin(self.table.shell, self.table.shell[np.r_[measured, wanted]]))
        scores["acc"] = float(acc(reference.fods, fits.fods).mean())
        scores["afd_error"] = float(np.abs(reference.fods - fits.fods)[:, 0].mean() * np.sqrt(4 * np.pi))
        if fits.dispersion is not None and reference.dispersion is not None:
            scores["odi_error"] = float(np.abs(reference.dispersion - fits.dispersion).mean())
        return scores

    def _reference(self, volumes: np.ndarray) -> _Fits:
        if (key := volumes.tobytes()) not in self._references:
            self._references[key] = self._fit(self.truth[self.white][:, volumes], self.table.select(volumes))
        return self._references[key]

    def _fit(self, signal: np.ndarray, table: Gradients) -> _Fits:
        single = self.scoring.single_shell_csd == "ss3t" and len(table.shells) == 2
        tissues = ss3t_csd(signal, table, self.responses) if single else msmt_csd(signal, table, self.responses)
        return _Fits(tissues[:, : sh.COEFFICIENTS], fit_noddi(signal, table)[:, ODI] if self.scoring.noddi else None)
