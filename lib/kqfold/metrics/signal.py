"""Scores of a predicted diffusion signal against the measured one. Both are (voxels, volumes)."""

import numpy as np

PEAK_PERCENTILE = 99


def signal_mae(predicted: np.ndarray, truth: np.ndarray, b0: np.ndarray) -> float:
    """Mean absolute error, in per cent of those voxels' mean b=0 signal, so that scanners' gains cancel."""
    return float(100 * np.abs(predicted - truth).mean(dtype=float) / b0.mean(dtype=float))


def psnr(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Peak signal-to-noise ratio in dB. The peak is the truth's 99th percentile, which one bright voxel can't move."""
    error = np.einsum("vn,vn->", *[predicted - truth] * 2, dtype=float) / truth.size  # no array of float64 squares
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(float(np.percentile(truth, PEAK_PERCENTILE)) ** 2 / error))
