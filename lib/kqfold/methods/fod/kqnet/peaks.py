"""From the network's average over the FODs that a scan allows, to an FOD with peaks, and how far to trust it.

An average has the least error, but it is blurred where directions are uncertain, and a doubtful lobe shrinks more
than a sure one. Tractography needs the peaks, so both are partly undone, in step with the network's own doubt.
A last data-consistency step, under non-negativity, takes back whatever of that the measurements contradict.
"""

from dataclasses import dataclass

import numpy as np

from kqfold.methods.fod.kqnet.inputs import by_chunk
from kqfold.physics.csd import GM
from kqfold.physics.solver.constraints import constraints
from kqfold.physics.solver.interior import solve
from kqfold.sphere import healpix, sh

DEGREE = sh.degrees() // 2
COMPRESSION = 2.8  # amplitudes are raised to 1 / (1 + this times the error's share of the power)
KNEE = 0.05  # of the largest amplitude; smaller ones are raised little
RESTORED = np.array([0, 0, 1.5, 1.4, 1.95], "f4")  # for each degree, the exponent of the power put back
ENOUGH = 30  # with fewer directions the highest degree is mostly guesswork, and gets less of that
PRIOR = np.array([0.005, 0.005, 0.06, 0.06, 0.06], "f4")[DEGREE]  # the sharpened FOD's weight in the last step
NOISY = 0.13  # white matter's squared error in degree 2 at which sharpening and the residual count half
FAINT = 1.5  # a density of fewer standard errors than this may be noise alone, and fades to zero
PLAIN = 0.18  # of pure white matter's density: more than this is never taken for noise
EMPTY = 0.5  # the energy against which an error is judged where there are no fibres


@dataclass(frozen=True, eq=False)
class Expectation:
    """The network's own answer, in the responses' units, and how it stands to the measurements."""

    tissues: np.ndarray  # (V, 47)
    errors: np.ndarray  # (V, 5) the squared error expected in each degree of the FOD
    full: np.ndarray  # (V, 1) the first coefficient that pure white matter would have there
    gram: np.ndarray  # (45, 45) H'H, for FODs over `full` and the signal over white matter's at b=0
    slope: np.ndarray  # (V, 45) H' times the residual, in those units
    directions: int

    def confidence(self) -> np.ndarray:
        """(V,) from 0 to 1: one less the expected squared error's share of the true FOD's energy."""
        energy = (self.tissues[:, :GM] ** 2).sum(1) + EMPTY * self.full[:, 0] ** 2
        return energy / (energy + self.errors.sum(1))

    def fods(self, sharpen: float) -> np.ndarray:
        """(V, 45) FODs that are non-negative on the HEALPix grid, and have the network's fibre density."""
        fods, errors = self.tissues[:, :GM] / self.full, self.errors / self.full**2
        density = fods[:, :1].clip(0)
        # If even degree 2 is in doubt the scan is noisy, and both sharpening and the residual would add noise.
        trust = 1 / (1 + float(np.median(errors[density[:, 0] >= np.percentile(density, 70), 1]) / NOISY) ** 4)
        guess = self._sharpened(fods, errors, sharpen * trust) if sharpen else fods
        # The least of |H (c - fods) - trust residual|^2 + PRIOR (c - guess)^2, as 45 equations.
        root = np.linalg.cholesky(self.gram + np.diag(PRIOR))
        pull = fods @ self.gram.astype("f4") + trust * self.slope + guess * PRIOR
        fitted = solve(pull @ np.linalg.inv(root).T.astype("f4") * (density > 0), root.T, constraints(sh.LMAX, 0))
        faint = np.minimum(FAINT * np.sqrt(errors[:, :1]), PLAIN)
        return _with_density(fitted, -np.expm1(-((density / faint) ** 2)) * density * self.full)

    def _sharpened(self, fods: np.ndarray, errors: np.ndarray, strength: float) -> np.ndarray:
        power = fods**2 @ np.eye(5, dtype="f4")[DEGREE]
        doubt = (errors[:, 1:].sum(1) / (errors + power)[:, 1:].sum(1))[:, None]
        raised = _with_density(_compressed(fods, strength * COMPRESSION * doubt), fods[:, :1].clip(0))
        # The truth's power is the average's plus the error's. Each degree gets about that back.
        exponents = strength * RESTORED / 2
        exponents[-1] *= min(self.directions / ENOUGH, 1) ** 0.25
        return raised * ((1 + errors / (power + 1e-3)) ** exponents)[:, DEGREE]


def _with_density(fods: np.ndarray, density: np.ndarray) -> np.ndarray:
    return fods * (density / np.maximum(fods[:, :1], 1e-6))


def _compressed(fods: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Small lobes raised towards the largest, on a scale of its own."""
    sample = sh.basis(healpix.hemisphere()).astype("f4")
    refit = np.linalg.pinv(sample).T

    def compress(part: np.ndarray, exponent: np.ndarray) -> np.ndarray:
        amplitudes = (part @ sample.T).clip(0)
        amplitudes /= amplitudes.max(1, keepdims=True) + 1e-9
        return (np.exp(exponent * np.log(amplitudes + KNEE)) - KNEE**exponent) @ refit

    return by_chunk(compress, fods, 1 / (1 + strength))
