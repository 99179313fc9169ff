"""What the two kqnet benchmarks share: a scan's maps by kqnet and by plain fits, and the calibration of peaks."""

import numpy as np

from kqfold.methods.fod.short import ShortScan
from kqfold.metrics.crossings import has_near
from kqfold.physics.csd import GM, msmt_csd
from kqfold.physics.maps import peak_maps, tissue_maps
from kqfold.physics.sampling import Sampling
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy, tensor_volumes

BINS = [0.2, 0.4, 0.6, 0.8, 0.95]  # of a peak's probability
FEWEST_PEAKS = 50  # in a bin that is reported


def fitted_fa(scan, wanted):
    """The FA of a weighted tensor fit at the lowest usual shell, in the wanted voxels."""
    used = scan.select(tensor_volumes(scan.gradients)[0])
    return fractional_anisotropy(fit_tensors(used.signal[wanted], used.gradients))


def by_csd(scan, responses, wanted):
    """(V, ...) `fods`, `fa` and `free_water`, which are zero outside the wanted voxels."""
    tissues, fa = np.zeros((len(scan.signal), 47), "f4"), np.zeros(len(scan.signal))
    tissues[wanted], fa[wanted] = msmt_csd(scan.signal[wanted], scan.gradients, responses), fitted_fa(scan, wanted)
    return {"tissues": tissues, "fods": tissues[:, :GM], "fa": fa, **tissue_maps(tissues)}


def by_kqnet(method, scan, responses):
    """The same, with `confidence` and `fibre_logits`."""
    estimate = method.estimate(ShortScan(scan, Sampling.full(scan.mask.shape, len(scan.gradients)), responses))
    tissues = estimate.tissues * estimate.field[:, None]
    fa = fitted_fa(scan, slice(None)) if estimate.tensors is None else fractional_anisotropy(estimate.tensors)
    known = {"confidence": estimate.confidence, "fibre_logits": estimate.fibre_logits}
    return {"fods": tissues[:, :GM], "fa": fa, **tissue_maps(tissues), **known}


def peak_outcomes(result, voxels, fibres):
    """(2, P) the probability of each peak that `reconstruct` would write, and whether one of `fibres` is near it."""
    if result["fibre_logits"] is None:
        return np.zeros((2, 0))
    maps = peak_maps(result["fods"][voxels], result["fibre_logits"][voxels])
    peaks = maps["peaks"].reshape(len(fibres), -1, 3)
    found = np.isfinite(peaks[..., 0])
    is_true = has_near(peaks / np.linalg.norm(peaks, axis=2, keepdims=True), fibres)
    return np.stack([maps["peak_probability"][found], is_true[found]])


def calibration(outcomes):
    """For each bin of probability, its mean and the share of its peaks that are true."""
    outcomes = np.hstack(outcomes)
    groups = [outcomes[:, np.digitize(outcomes[0], BINS) == index] for index in range(len(BINS) + 1)]
    return ", ".join("{:.2f} -> {:.2f}".format(*group.mean(1)) for group in groups if group.shape[1] >= FEWEST_PEAKS)


def worth(error, errors_by_count):
    """The directions at which a plain tensor fit has this error, whose square falls in step with 1 / directions."""
    counts, errors = np.array(list(errors_by_count.items())).T
    found = 1 / np.interp(error**2, errors[::-1] ** 2, 1 / counts[::-1])
    return f"{found:.0f}" if error >= errors[-1] else f"over {counts[-1]:.0f}"
