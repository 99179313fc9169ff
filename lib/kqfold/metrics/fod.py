"""Scores of FODs against a reference, voxel by voxel. FODs are (V, 45) SH coefficients."""

import numpy as np

from kqfold.sphere.peaks import find_peaks

PEAK_THRESHOLD = 0.1  # of the largest peak, as in the MVVS paper
COUNT_THRESHOLD = 0.3  # of the largest peak: higher, so that noise does not change the count
MIN_WM_DENSITY = 0.14  # the l=0 coefficient of a voxel half full of fibres, 0.5 / sqrt(4 pi)
MIN_WM_SHARE = 0.7  # of a white-matter voxel's tissue, which leaves out partial volumes with cortex and CSF
ERROR_CAP = 2.0  # of the reference's mean energy, so that one diverged voxel can't decide a mean


def white_matter(tissues: np.ndarray) -> np.ndarray:
    """(..., 47) -> (...): at least half full of fibres, which make up over 70% of the tissue."""
    density = tissues[..., 0]
    return (density > MIN_WM_DENSITY) & (density > MIN_WM_SHARE * (density + tissues[..., -2:].sum(-1)))


def acc(reference: np.ndarray, fods: np.ndarray) -> np.ndarray:
    """The angular correlation coefficient: the cosine between the coefficients, without l=0."""
    first, second = reference[:, 1:], fods[:, 1:]
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(1) / np.maximum(lengths, 1e-12)


def squared_error(reference: np.ndarray, fods: np.ndarray) -> np.ndarray:
    """The integral of the squared difference over the sphere, over the reference's mean energy, capped."""
    energy = (reference**2).sum() / max(len(reference), 1)
    return np.minimum(((reference - fods) ** 2).sum(1) / energy, ERROR_CAP)


def peak_scores(reference: np.ndarray, fods: np.ndarray) -> dict[str, np.ndarray]:
    """Angles are in degrees, and each score has one value for each voxel that it applies to.

    angular_error: where both have two peaks, the mean angle under the better pairing.
    crossing: where the reference has two, the mean angle from each to the nearer of the estimate's two largest.
    count: whether the two have as many large peaks.
    """
    (true_peaks, true_sizes), (peaks, sizes) = find_peaks(reference), find_peaks(fods)

    def above(amplitudes: np.ndarray, threshold: float) -> np.ndarray:
        return amplitudes > threshold * amplitudes[:, :1]

    present = above(sizes, PEAK_THRESHOLD)
    cosines = np.abs(true_peaks[:, :2] @ (peaks * present[..., None])[:, :2].mT)
    angles = np.degrees(np.arccos(cosines.clip(0, 1)))
    paired = np.minimum(angles[:, 0, 0] + angles[:, 1, 1], angles[:, 0, 1] + angles[:, 1, 0]) / 2
    crosses = above(true_sizes, PEAK_THRESHOLD).sum(1) == 2
    return {
        "angular_error": paired[crosses & (present.sum(1) == 2)],
        "crossing": angles.min(2).mean(1)[crosses],
        "count": above(sizes, COUNT_THRESHOLD).sum(1) == above(true_sizes, COUNT_THRESHOLD).sum(1),
    }


def fod_totals(reference: np.ndarray, fods: np.ndarray, baseline: np.ndarray) -> dict[str, tuple[float, float]]:
    """Each score as a numerator and a denominator, which add over subjects to give the pooled score."""
    error = squared_error(reference, fods)
    means = {"acc": acc(reference, fods), "nmse": error, **peak_scores(reference, fods)}
    totals = {name: (values.sum(), len(values)) for name, values in means.items()}
    totals["bnmse"] = error.sum(), squared_error(reference, baseline).sum()
    totals["density_error"] = np.abs(reference - fods)[:, 0].sum(), reference[:, 0].sum()
    return {name: (float(top), float(bottom)) for name, (top, bottom) in totals.items()}
