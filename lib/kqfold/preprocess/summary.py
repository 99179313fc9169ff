"""An inspection in words and numbers."""

from typing import Any

import numpy as np

from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.data.table import MIN_DIRECTIONS, name_volumes
from kqfold.preprocess.findings import Finding
from kqfold.preprocess.motion import Motion
from kqfold.preprocess.noise import noise_sigma
from kqfold.preprocess.outliers import Outliers

# Past any of these a scan is doubtful, whatever was mended.
MOST_LOST = 0.2  # of all samples
MOST_UNDETERMINED = 0.01  # of the voxels, left with too few samples for a tensor
MOST_MOTION_MM = 15.0  # distortion and the coil's shading do not move with the head, and are not corrected
LEAST_SNR = 3.0

_NAMED_MM = 0.4  # motion and eddy currents are each named from this displacement, or if they are the larger


def measures(scan: Scan, motion: Motion | None, outliers: Outliers) -> dict[str, float]:
    """The columns of the quality table, from the uncorrected scan. What it is too short or too thin to show is NaN."""
    sigma = noise_sigma(scan)
    b0 = float(np.median(scan.signal[:: len(scan.signal) // 20_000 + 1, scan.gradients.b0].mean(axis=1)))
    unknown = np.full((1, 3), np.nan)
    shift, turn = (
        np.linalg.norm(each, axis=1) for each in ((motion.shift_mm, motion.turn_degrees) if motion else [unknown] * 2)
    )
    judged = np.isfinite(outliers.error).sum()
    return {
        "noise_sigma": sigma,
        "snr": b0 / sigma if sigma > 1e-6 * b0 else np.nan,
        "translation_mean_mm": float(shift.mean()),
        "translation_max_mm": float(shift.max()),
        "rotation_mean_degrees": float(turn.mean()),
        "rotation_max_degrees": float(turn.max()),
        "eddy_mean_mm": float(motion.eddy_mm[~scan.gradients.b0].mean()) if motion else np.nan,
        "outlier_slices": int(outliers.slices.sum()) if judged else np.nan,
        "outlier_percent": float(100 * outliers.slices.sum() / judged) if judged else np.nan,
    }


def by_volume(motion: Motion | None, outliers: Outliers, keep: np.ndarray, grid: Grid) -> dict[str, Any]:
    """What the report draws. Slices are in the file's order."""
    record = {
        "volumes": np.flatnonzero(keep).tolist(),
        "slice_error": _in_file_order(outliers.error, grid).round(2).tolist(),
        "outlier_slices": _outlier_slices(outliers, keep, grid).tolist(),
    }
    if motion:
        moves = {"translation_mm": motion.shift_mm, "rotation_degrees": motion.turn_degrees, "eddy_mm": motion.eddy_mm}
        record |= {name: values.round(3).tolist() for name, values in moves.items()}
    return record


def motion_findings(motion: Motion | None, realign: bool) -> list[Finding]:
    if motion is None or not motion.needs_realignment:
        return []
    head, eddy = motion.displacement_mm.max(), motion.eddy_mm.max()
    causes = [f"Head motion displaced the brain by up to {head:.1f} mm."] * bool(head > min(_NAMED_MM, eddy))
    causes += [f"Eddy currents distorted it by up to {eddy:.1f} mm."] * bool(eddy > min(_NAMED_MM, head))
    fault = " ".join(causes).replace("distorted it", "distorted the brain" if len(causes) == 1 else "distorted it")
    if not realign:
        return [Finding(f"{fault} The scan is said to be preprocessed, so it was not registered again.")]
    count = motion.resampled.sum()
    findings = [Finding(fault, f"{count} volume{'s were' if count > 1 else ' was'} moved back, with the gradients.")]
    if head > MOST_MOTION_MM:
        findings.append(Finding(f"Over {MOST_MOTION_MM:g} mm of motion leaves distortions that no registration mends."))
    return findings


def outlier_findings(outliers: Outliers, keep: np.ndarray, grid: Grid) -> list[Finding]:
    findings, mend = [], "Replaced by a prediction from the rest of the scan."
    if len(pairs := _outlier_slices(outliers, keep, grid)):
        places = []
        for volume in np.unique(pairs[:, 1]):
            slices = pairs[pairs[:, 1] == volume, 0]
            listed = ", ".join(map(str, slices[:4])) + (f" and {len(slices) - 4} more" if len(slices) > 4 else "")
            places.append(f"slice{'s' * (len(slices) > 1)} {listed} of volume {volume}")
        named = "; ".join(places[:6]) + (f"; and some of {len(places) - 6} more volumes" if len(places) > 6 else "")
        findings.append(Finding(f"Outlier slices, dark or corrupt: {named} (counting from 0).", mend))
    if outliers.zeros:
        volumes = np.isin(range(len(keep)), np.flatnonzero(keep)[list(outliers.zeros)])
        count = sum(map(len, outliers.zeros.values()))
        findings.append(Finding(f"{count:,} samples in the brain are zero or NaN, in {name_volumes(volumes)}.", mend))
    return findings


def loss_findings(lost: np.ndarray, dropped: float, snr: float) -> list[Finding]:
    """What makes a scan doubtful after all has been mended. `dropped` is the share of volumes that were lost whole."""
    is_undetermined = lost == 1  # these are counted apart, since they may lack only their b=0
    lost_share = 1 - (1 - np.where(is_undetermined, 0, lost).mean(dtype=float)) * (1 - dropped)
    undetermined_share = is_undetermined.mean()
    faults = []
    if lost_share > MOST_LOST:
        faults.append(f"{lost_share:.0%} of the scan's samples are lost.")
    if undetermined_share > MOST_UNDETERMINED:
        faults.append(
            f"{undetermined_share:.0%} of the brain is left with no b=0 or under {MIN_DIRECTIONS} measured directions. "
            "Its results can't be trusted."
        )
    if snr < LEAST_SNR:
        faults.append(f"The signal at b=0 is only {snr:.1f} times the noise.")
    return [Finding(fault) for fault in faults]


def _outlier_slices(outliers: Outliers, keep: np.ndarray, grid: Grid) -> np.ndarray:
    """(K, 2) slice and volume, as the file numbers them."""
    pairs = np.argwhere(_in_file_order(outliers.slices, grid))
    return np.c_[pairs[:, 0], np.flatnonzero(keep)[pairs[:, 1]]]


def _in_file_order(by_slice: np.ndarray, grid: Grid) -> np.ndarray:
    stored = grid.stored_affine[:3, grid.stored_axes.index(grid.slice_axis)]
    return by_slice if stored @ grid.affine[:3, grid.slice_axis] > 0 else by_slice[::-1]
