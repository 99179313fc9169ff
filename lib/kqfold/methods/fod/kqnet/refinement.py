"""The last data-consistency step: where the measurements settle a quantity better than the network does, they decide.

The network learnt from simulation, and real tissue differs. So its answer is taken as a Gaussian prior with the
variance that it predicts, and the scan's own noise weighs the measurements against it.
"""

from dataclasses import replace

import numpy as np

from kqfold.data.gradients import same_shell
from kqfold.data.scan import Scan
from kqfold.data.tensors import as_tensors, design_matrix, log_signal
from kqfold.methods.fod.kqnet.chunks import by_chunk
from kqfold.methods.fod.kqnet.inputs import GROUP
from kqfold.methods.fod.kqnet.posterior import Posterior
from kqfold.methods.fod.short import ShortScan
from kqfold.physics.csd import CSF, GM, msmt_csd
from kqfold.physics.signal_model import signal_model
from kqfold.physics.tensors import anisotropic_part, fit_tensors, tensor_volumes

DENSITIES = [0, GM, CSF]
SAMPLE = 1000  # voxels of white matter from which the scan's noise, and its effect on plain fits, are estimated
# The share of the network's variance that is open to the measurements, for each coefficient of degree 2 to 8. It has
# seen them already, so following them in full would count their noise twice, most of all above degree 2. On simulated
# full scans, these shares give the least error.
OPEN = np.where(GROUP[1:GM] == 1, 1, 0.3)
LEAST_NOISE = 1e-3  # of white matter's b=0 signal; keeps the step regular for a noise-free scan
SIGNIFICANT = 2  # standard errors: a smaller fibre density may be none at all
MOST_SCALED = 1.5  # times the network's tissue; more is the noise floor of a voxel that is nearly all fluid
LEAST_SPARE = 3  # volumes beyond a tensor's seven unknowns, for its residual to show the noise
MOST_RESTORED = 1.15  # times the tensors' anisotropy; a larger shortfall would be an error in the noise


def refined(posterior: Posterior, short: ShortScan) -> Posterior:
    """The posterior with its tissues and tensors updated. Densities are then not negative, but FODs may be."""
    tissues = posterior.tissues.copy()
    tissues[:, DENSITIES] = tissues[:, DENSITIES].clip(0)
    if short.images is not None:  # under k masks a residual is not a voxel's own
        return replace(posterior, tissues=tissues)
    signal, gradients = short.scan.signal, short.scan.gradients
    matrix, units = signal_model(gradients, short.responses)
    model, white = (matrix * units).astype("f4"), posterior.white_sample(SAMPLE)

    def centred(rows: np.ndarray) -> np.ndarray:
        return rows - gradients.shell_means(rows)[:, gradients.shell]

    # Variances are white matter's medians, for tissues over its density, since one Kalman gain must serve every voxel.
    full, degree = posterior.full[white], GROUP[1:GM]
    squares = (centred((signal[white] - tissues[white] @ model.T) / full) ** 2).sum(1)
    noise = max(np.median(squares) / (len(gradients) - len(gradients.shells)), (LEAST_NOISE * units[0]) ** 2)
    prior = np.median(posterior.variances[white] / full**2, 0)[degree] / np.bincount(degree)[degree]
    angular = centred(model[:, 1:GM].T)
    kalman = np.linalg.solve(angular @ angular.T + np.diag(noise / (OPEN * prior)), angular).T.astype("f4")
    tissues[:, 1:GM] += by_chunk(lambda y, c: (y - c @ model.T) @ kalman, signal, tissues)

    if len(gradients.shells) > 2 and short.responses.gm is not None:
        tissues[:, DENSITIES] = _three_tissue_densities(tissues, posterior, short, white, noise)
    else:
        _fade_insignificant(tissues, posterior.variances[:, 0], units)
        _fit_tissue_and_fluid(tissues, short.scan, model)
    tensors, (chosen, b) = posterior.tensors, tensor_volumes(gradients)
    if tensors is not None and b and same_shell(gradients.bvals[chosen & ~gradients.b0], b).all():
        # A tensor is the signal's degree 2, so the plain fit counts as far as its shell settles that degree.
        information = prior[0] * (angular[degree == 1][:, chosen] ** 2).sum(1).mean() / noise
        tensors = _with_plain_fit(tensors, short.scan.select(chosen), information / (1 + information), white)
    return replace(posterior, tissues=tissues, tensors=tensors)


def _three_tissue_densities(
    tissues: np.ndarray, posterior: Posterior, short: ShortScan, white: np.ndarray, noise: float
) -> np.ndarray:
    """(V, 3) the mean of the network's densities and MSMT-CSD's, weighted by their precisions.

    Several shells tell the three tissues apart, so this is nearly CSD's wherever the network is not sure of there
    being no fibres. CSD's variance is found by adding as much noise again to the `white` rows.
    """
    signal, gradients, full = short.scan.signal, short.scan.gradients, posterior.full
    fitted = msmt_csd(signal, gradients, short.responses)
    added = np.sqrt(noise) * full[white] * np.random.default_rng(0).normal(size=(len(white), len(gradients)))
    change = (msmt_csd(signal[white] + added, gradients, short.responses)[:, :1] - fitted[white, :1]) / full[white]
    variance = posterior.variances[:, :1] / full**2
    weight = variance / (variance + np.mean(change**2))
    return np.asarray(weight * fitted[:, DENSITIES] + (1 - weight) * tissues[:, DENSITIES])


def _fade_insignificant(tissues: np.ndarray, variance: np.ndarray, units: np.ndarray) -> None:
    """Hand fibre density that is not SIGNIFICANT over to GM, smoothly, so that a lesion is not given fibres."""
    kept = -np.expm1(-((tissues[:, 0] ** 2 / (SIGNIFICANT**2 * variance)) ** 2))
    tissues[:, GM] += (1 - kept) * tissues[:, 0] * units[0] / units[GM]
    tissues[:, :GM] *= kept[:, None]


def _fit_tissue_and_fluid(tissues: np.ndarray, scan: Scan, model: np.ndarray) -> None:
    """Set CSF, and the sum of WM and GM, by non-negative least squares on the shells' means.

    One shell and b=0 settle those two amounts. Only the split between WM and GM stays the network's.
    """
    gradients, solid = scan.gradients, [0, GM]
    weights = np.sqrt(gradients.counts, dtype="f4")
    means = gradients.shell_means(model.T) * weights
    measured = gradients.shell_means(scan.signal) * weights - tissues[:, 1:GM] @ means[1:GM]
    tissue, fluid = tissues[:, solid] @ means[solid], means[CSF]
    norm = np.linalg.norm(tissue, axis=1, keepdims=True).clip(1e-20)
    along = tissue / norm
    across = fluid - along * (along @ fluid)[:, None]
    csf = ((measured * across).sum(1) / (across**2).sum(1)).clip(0)
    factor = (((measured - csf[:, None] * fluid) * along).sum(1, keepdims=True) / norm).clip(0, MOST_SCALED)
    tissues[:, solid] *= factor
    tissues[:, CSF] = ((measured - factor * tissue) @ fluid / (fluid @ fluid)).clip(0)


def _with_plain_fit(tensors: np.ndarray, scan: Scan, weight: float, white: np.ndarray) -> np.ndarray:
    """(V, 3, 3) a weighted mean of the network's tensors and a plain fit to the scan, with unbiased anisotropy.

    Noise adds to the plain fit's anisotropy, and the network takes more than that away. The true mean square is the
    plain fit's less its noise, which its residual shows, so the result is scaled to that in the `white` rows.
    """
    plain, design = fit_tensors(scan.signal, scan.gradients), design_matrix(scan.gradients)
    tensors = tensors + weight * (plain - tensors)
    if (spare := len(design) - design.shape[1]) < LEAST_SPARE:
        return tensors
    logs, inverse = log_signal(scan.signal[white]), np.linalg.pinv(design)
    variance = ((logs - logs @ (design @ inverse).T) ** 2).sum(1).mean() / spare
    added = variance * (anisotropic_part(as_tensors(inverse.T)) ** 2).sum()
    measured, found = ((anisotropic_part(each[white]) ** 2).sum((1, 2)).mean() for each in (plain, tensors))
    factor = np.sqrt(np.clip((measured - added) / max(found, 1e-12), 1, MOST_RESTORED**2))
    return np.asarray(tensors + (factor - 1) * anisotropic_part(tensors))
