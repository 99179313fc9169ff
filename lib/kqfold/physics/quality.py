"""A scan's noise, motion and outlier slices, for the cohort's quality table."""

import numpy as np
from scipy import sparse

from kqfold.data.scan import Scan
from kqfold.data.tensors import design_matrix
from kqfold.physics.motion import estimate_motion
from kqfold.physics.noise import noise_sigma

# An outlier slice has lost this share of its signal, and this many standard deviations.
OUTLIER_LOSS, OUTLIER_Z = 0.15, 4.0

_SMALLEST_SLICE = 0.2  # of the largest: the brain's tips come and go with the slightest motion
_MIN_VOLUMES = 3
_MIN_VOLUMES_FOR_TENSOR = 15


def measure_quality(scan: Scan) -> dict[str, float]:
    """The columns of the quality table. What a scan is too short or too thin to show is NaN."""
    sigma = noise_sigma(scan)
    b0 = float(np.median(scan.signal[:, scan.gradients.b0].mean(axis=1))) if scan.gradients.b0.any() else np.nan
    poses = estimate_motion(scan)
    shift, turn = np.linalg.norm(poses[np.isfinite(poses[:, 0])].reshape(-1, 2, 3), axis=2).T
    outliers, judged = outlier_slices(scan)
    return {
        "noise_sigma": sigma,
        "snr": b0 / sigma if sigma > 1e-6 * b0 else np.nan,
        "translation_mean_mm": float(shift.mean()) if len(shift) else np.nan,
        "translation_max_mm": float(shift.max()) if len(shift) else np.nan,
        "rotation_mean_degrees": float(np.degrees(turn.mean())) if len(turn) else np.nan,
        "rotation_max_degrees": float(np.degrees(turn.max())) if len(turn) else np.nan,
        "outlier_slices": int(outliers.sum()) if judged.any() else np.nan,
        "outlier_percent": float(100 * outliers.sum() / judged.sum()) if judged.any() else np.nan,
    }


def outlier_slices(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """(slices, N) flags, twice: the slices that lost signal against their shell, and those that could be judged."""
    slices = np.nonzero(scan.mask)[scan.grid.slice_axis]
    sizes = np.bincount(slices, minlength=scan.mask.shape[scan.grid.slice_axis])
    pool = sparse.csr_array(
        (np.float32(1) / sizes[slices].astype(np.float32), (slices, np.arange(len(slices)))), (len(sizes), len(slices))
    )
    means = (pool @ scan.signal).astype(float)
    logs = np.log(np.maximum(means, 1e-3 * max(means.max(), 1e-30)))
    judged = np.outer(
        sizes >= _SMALLEST_SLICE * sizes.max(), scan.gradients.counts[scan.gradients.shell] >= _MIN_VOLUMES
    )
    outliers = np.zeros(judged.shape, bool)
    for shell in np.flatnonzero(scan.gradients.counts >= _MIN_VOLUMES):
        members = scan.gradients.shell == shell
        residual = logs[:, members] - np.median(logs[:, members], axis=1, keepdims=True)
        if shell > 0 and members.sum() >= _MIN_VOLUMES_FOR_TENSOR:
            # A slice's mean depends on direction as a tensor does. Clipping keeps outliers from bending that fit.
            design = design_matrix(scan.gradients)[members, :6]
            for _ in range(3):
                limit = 2 * _spread(residual)
                residual -= np.clip(residual, -limit, limit) @ design @ np.linalg.pinv(design)
        outliers[:, members] = residual < np.minimum(np.log(1 - OUTLIER_LOSS), -OUTLIER_Z * _spread(residual))
    return outliers & judged, judged


def _spread(residual: np.ndarray) -> np.ndarray:
    """(slices, 1) a standard deviation that outliers do not sway."""
    return np.asarray(1.4826 * np.median(np.abs(residual), axis=1, keepdims=True))
