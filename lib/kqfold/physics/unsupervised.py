"""Unsupervised response estimation: find the purest voxels of each tissue, and fit their signal.

Voxels are told apart by their anisotropy and by how fast their signal decays with b, as in
Dhollander et al. (2016). Neither depends on a voxel's brightness, so gain and bias field do not sway
the choice. Weights taper with rank instead of cutting off, so the result moves smoothly
with the data.
"""

import numpy as np
from scipy import ndimage
from scipy.optimize import nnls

from kqfold.data.gradients import Gradients
from kqfold.data.scan import Scan
from kqfold.data.table import fixes_a_tensor
from kqfold.errors import InputError
from kqfold.physics.bias import polynomials
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy
from kqfold.sphere import sh

MIN_VOXELS = 200  # ten times the fewest that a tissue's response is averaged over
MAX_VOXELS = 40_000  # a sample of this size still leaves hundreds of voxels for each tissue
RIM = 6.0  # mm at the mask's edge, where motion and the skull make false anisotropy
FREE_WATER = 3e-3  # mm^2/s at body temperature
WM_FA = 0.2  # the usual threshold between white matter and the rest
MIN_CSF_DECAY = 1.25  # times tissue's; if next to no voxel decays so fast, the mask holds no CSF
WM_SHARE, GM_SHARE, CSF_SHARE = 0.005, 0.05, 0.005  # of the voxels, taken for each tissue's purest
REMEDY = "Use a mask of the whole brain, or give responses from a scan with the same protocol."


def fit_responses(scan: Scan, absolute: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Zonal coefficients for each shell: white matter (S, 5), GM (S,) and CSF (S,).

    Single-fibre voxels are ranked by their largest eigenvalue's lead over the next: as a share of the trace, or if
    `absolute`, as it is. The share favours voxels whose b=0 is low by chance, so with few b=0 volumes white matter's
    response decays too slowly.
    """
    gradients = scan.gradients
    if not fixes_a_tensor(gradients):
        raise InputError(
            f"The scan ({gradients}) has fewer than six distinct directions, too few to estimate responses. "
            "Give responses from a longer scan with the same shells."
        )
    signal, means, position = _usable_voxels(scan)
    signal /= means[:, :1]
    brightness, means = means[:, 0], means / means[:, :1]
    counts = gradients.counts[1:]
    decay = -np.log(means[:, 1:]) @ counts / counts.sum()
    tensors = fit_tensors(signal, gradients)
    values, vectors = np.linalg.eigh(tensors)
    fa = fractional_anisotropy(tensors)
    if np.quantile(fa, 0.998) < WM_FA or np.quantile(decay, 0.998) < MIN_CSF_DECAY * np.quantile(decay, 0.25):
        raise InputError(
            f"The mask does not hold both white matter and CSF, so their responses can't be estimated. {REMEDY}"
        )

    # Noise raises FA in short scans, so the usual threshold gives way if it leaves too few on a side.
    threshold = np.clip(WM_FA, *np.quantile(fa, [0.25, 0.85]))
    fibrous, low_fa = fa >= threshold, fa <= threshold
    grey = low_fa & (decay <= _otsu(decay[low_fa]))
    grey_decay = np.median(decay[grey])
    gm = _top_weights(-np.abs(decay - grey_decay), grey, GM_SHARE)
    csf = _top_weights(decay, decay >= grey_decay, CSF_SHARE)

    # One fibre population has one large eigenvalue. Unusual decay marks fluid, vessels or a bad b=0.
    centre = np.median(decay[fibrous])
    typical = np.abs(decay - centre) <= 3 * np.median(np.abs(decay[fibrous] - centre))
    lead = values[:, 2] - values[:, 1]
    linearity = lead if absolute else lead / np.abs(values).sum(axis=1).clip(1e-6)
    wm = _top_weights(linearity, fibrous & typical, WM_SHARE)

    chosen = wm > 0
    fibre = _fibre_response(signal[chosen], vectors[chosen, :, 2], wm[chosen], gradients)
    # Each tissue's purest voxels lie in different places, so a bias field would change their ratios.
    # White matter keeps the brightness it has in the image, which keeps FODs on MRtrix3's scale.
    level = brightness / _bias_field(brightness, position, decay, fa)
    level *= (wm @ brightness) / (wm @ level)
    isotropic = [np.sqrt(4 * np.pi) * (weights @ level) * (weights @ means) for weights in (gm, csf)]
    return (wm @ level) * fibre, isotropic[0], isotropic[1]


def _usable_voxels(scan: Scan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sample of inner voxels: their signal (V, N), its positive mean in each shell (V, S), and indices (V, 3)."""
    # A slab's faces and the cut edges of the field of view are not the brain's edge, nor is a lone bad voxel.
    cross = ndimage.generate_binary_structure(3, 1)
    rim = np.clip(round(RIM / np.median(scan.grid.voxel_size)), 1, 3)
    inner = ndimage.binary_erosion(ndimage.binary_dilation(scan.mask, cross), cross, rim + 1, border_value=1)
    rows = np.flatnonzero(inner[scan.mask])
    if len(rows) < max(len(scan.signal) / 3, MIN_VOXELS):
        rows = np.arange(len(scan.signal))
    # Sampling by position keeps the sample as it is when the mask gains or loses a voxel.
    places = np.flatnonzero(scan.mask)
    rows = rows[places[rows] * (np.sqrt(5) - 1) / 2 % 1 * len(rows) < MAX_VOXELS]
    signal = scan.signal[rows]
    with np.errstate(invalid="ignore"):
        means = scan.gradients.shell_means(signal).astype(float)
    usable = (np.isfinite(means) & (means > 0)).all(axis=1) & (means[:, -1] < means[:, 0])
    if usable.sum() < MIN_VOXELS:
        raise InputError(
            f"The mask has {usable.sum()} voxels whose signal is positive and falls with b, and responses need at "
            f"least {MIN_VOXELS}. {REMEDY}"
        )
    return signal[usable], means[usable], np.transpose(np.unravel_index(places[rows[usable]], scan.mask.shape))


def _bias_field(brightness: np.ndarray, position: np.ndarray, decay: np.ndarray, fa: np.ndarray) -> np.ndarray:
    """(V,) the smooth part of the b=0 signal that the kind of tissue, told by decay and FA, does not explain."""
    smooth = polynomials(position, len(position))
    rate = decay.clip(*np.quantile(decay, [0.01, 0.99])) / np.median(decay)
    design = np.c_[smooth, rate, rate**2, rate**3, fa, fa**2, fa * rate]
    observed, weights = np.log(brightness), np.ones(len(design))
    for _ in range(4):
        weighted = design.T * weights
        fit = np.linalg.lstsq(weighted @ design, weighted @ observed, rcond=1e-12)[0]
        residual = np.abs(observed - design @ fit)
        weights = 1 / (1 + (residual / max(3 * np.median(residual), 1e-3)) ** 2)
    return np.exp(smooth @ fit[: smooth.shape[1]])


def _otsu(values: np.ndarray) -> float:
    """The threshold that leaves the most variance between the two sides."""
    ordered = np.sort(values)
    below = np.arange(1, len(ordered) + 1)
    between = np.cumsum(ordered - ordered.mean()) ** 2 / (below * (len(ordered) - below).clip(1))
    return float(ordered[between.argmax()])


def _top_weights(score: np.ndarray, eligible: np.ndarray, share: float) -> np.ndarray:
    """(V,) weights of unit sum, which halve at the rank that is `share` of all voxels and end at twice that."""
    ranked = np.flatnonzero(eligible)[np.argsort(-score[eligible], kind="stable")]
    weights = np.zeros(len(score))
    weights[ranked] = (1 - np.arange(len(ranked)) / max(2 * share * len(score), 20)).clip(0)
    return weights / weights.sum()


def _fibre_response(signal: np.ndarray, axes: np.ndarray, weights: np.ndarray, gradients: Gradients) -> np.ndarray:
    """(S, 5) zonal coefficients, from single-fibre voxels' signal (V, N) and fibre axes (V, 3).

    Each shell is fitted as a non-negative mixture of exp(-b D cos^2), a noise floor (D = 0) included.
    That makes it positive and monotonic, and keeps noise out of the high degrees, which six
    directions could not fix.
    """
    heights, quadrature = np.polynomial.legendre.leggauss(32)
    zonal = [degree * (degree + 1) // 2 for degree in range(0, sh.LMAX + 1, 2)]
    meridian = sh.basis(np.c_[np.sqrt(1 - heights**2), 0 * heights, heights])[:, zonal]
    response = np.zeros((len(gradients.shells), len(zonal)))
    response[0, 0] = np.sqrt(4 * np.pi)
    for shell, b in enumerate(gradients.shells[1:], 1):
        volumes = gradients.shell == shell
        rates = b * FREE_WATER * np.linspace(0, 1, 13)
        root = np.repeat(np.sqrt(weights), volumes.sum())
        profiles = np.exp(-np.outer((axes @ gradients.directions[volumes].T) ** 2, rates))
        mixture = nnls(profiles * root[:, None], signal[:, volumes].ravel() * root, maxiter=1000)[0]
        response[shell] = 2 * np.pi * (quadrature * (np.exp(-np.outer(heights**2, rates)) @ mixture)) @ meridian
    return response
