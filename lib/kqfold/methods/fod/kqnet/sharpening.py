"""FODs with peaks from a network that has no heads, as in an FOD study.

The network's central estimate has the least error, but it is blurred where directions are uncertain, and an uncertain
lobe shrinks more than a sure one. Tractography needs the peaks, so both are partly undone, in step with the predicted
error. A last data-consistency step, under non-negativity, takes back whatever of that the measurements contradict.

The constants were set by hand on development scans. Stored models' answers depend on them.
"""

import numpy as np

from kqfold.methods.fod.kqnet.chunks import by_chunk
from kqfold.methods.fod.kqnet.posterior import Posterior
from kqfold.methods.fod.short import ShortScan
from kqfold.physics.csd import GM
from kqfold.physics.signal_model import signal_model
from kqfold.physics.solver.constraints import constraints
from kqfold.physics.solver.interior import solve
from kqfold.sphere import healpix, sh

DEGREE = sh.degrees() // 2
COMPRESSION = 2.8  # amplitudes are raised to 1 / (1 + this times the error's share of the power)
KNEE = 0.05  # of the largest amplitude; smaller ones are raised little
RESTORED = np.array([0, 0, 1.5, 1.4, 1.95], "f4")  # for each degree, the exponent of the power put back
POWER_FLOOR = 1e-3  # keeps a degree that has next to no power from being raised without bound
ENOUGH_DIRECTIONS = 30  # with fewer, the highest degree is mostly guesswork, and gets less of its power back
PRIOR = np.array([0.005, 0.005, 0.06, 0.06, 0.06], "f4")[DEGREE]  # the sharpened FOD's weight in the last step
NOISY = 0.13  # white matter's squared error in degree 2 at which sharpening and the residual count half
FAINT = 1.5  # a density of fewer standard errors than this may be noise alone, and fades to zero
PLAIN = 0.18  # of pure white matter's density: more than this is never taken for noise


def sharpened_fods(posterior: Posterior, short: ShortScan, strength: float) -> np.ndarray:
    """(V, 45) FODs that are non-negative on the HEALPix grid, and have the network's fibre density."""
    fods, variances = posterior.tissues[:, :GM] / posterior.full, posterior.variances / posterior.full**2
    density, directions = fods[:, :1].clip(0), int((~short.scan.gradients.b0).sum())
    # If even degree 2 is uncertain the scan is noisy, and both sharpening and the residual would add noise.
    white = posterior.white_sample(len(fods))
    trust = 1 / (1 + float(np.median(variances[white, 1]) / NOISY) ** 4)
    guess = _sharpened(fods, variances, strength * trust, directions) if strength else fods
    # The least of |H (c - fods) - trust residual|^2 + PRIOR (c - guess)^2, as 45 equations.
    gram, back_projected = _normal_equations(short, posterior)
    root = np.linalg.cholesky(gram + np.diag(PRIOR))
    pull = fods @ gram.astype("f4") + trust * back_projected + guess * PRIOR
    fitted = solve(pull @ np.linalg.inv(root).T.astype("f4") * (density > 0), root.T, constraints(sh.LMAX, 0))
    faint = np.minimum(FAINT * np.sqrt(variances[:, :1]), PLAIN)
    return _with_density(fitted, -np.expm1(-((density / faint) ** 2)) * density * posterior.full)


def _normal_equations(short: ShortScan, posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """H'H (45, 45) and H' times the residual (V, 45), for FODs over pure white matter's density.

    Each shell's mean is left out of the residual, so the network alone says how much tissue there is. Under k masks
    the residual is not a voxel's own, and is left to the network altogether.
    """
    gradients, tissues = short.scan.gradients, posterior.tissues
    matrix, units = signal_model(gradients, short.responses)
    fibres = matrix[:, :GM]
    if short.images is not None:
        return short.sampling.k_rate * fibres.T @ fibres, np.zeros((len(tissues), GM), "f4")
    centred = (fibres.T - gradients.shell_means(fibres.T)[:, gradients.shell]).T.astype("f4")
    back_projected = short.scan.signal @ centred - tissues @ ((matrix * units).T @ centred).astype("f4")
    return fibres.T @ fibres, back_projected / (posterior.full * units[0])


def _sharpened(fods: np.ndarray, variances: np.ndarray, strength: float, directions: int) -> np.ndarray:
    power = fods**2 @ np.eye(5, dtype="f4")[DEGREE]
    uncertainty = (variances[:, 1:].sum(1) / (variances + power)[:, 1:].sum(1))[:, None]
    raised = _with_density(_compressed(fods, strength * COMPRESSION * uncertainty), fods[:, :1].clip(0))
    # The truth's power is the estimate's plus the error's. Each degree gets about that back.
    exponents = strength * RESTORED / 2
    exponents[-1] *= min(directions / ENOUGH_DIRECTIONS, 1) ** 0.25
    return raised * ((1 + variances / (power + POWER_FLOOR)) ** exponents)[:, DEGREE]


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
