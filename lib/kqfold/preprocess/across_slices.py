"""Slices that no other volume can judge: those of the only b=0, and those spoilt in most volumes of a shell.

Tissue's diffusivity hardly changes from slice to slice, so neither does the ratio of b=0 to the weighted signal. Where
it jumps, the image that also differs from its own neighbouring slices is at fault.
"""

import numpy as np
from scipy import ndimage

from kqfold.data.scan import Scan

LOSS = 0.25  # of a slice's signal, against the slices around it
_WIDE_LOSS = 0.35  # or against the whole brain, from which sound slices differ more
_COMMON_LOSS = 0.4  # in every volume at once, where the ratio is no help
_GAIN = 0.5  # b=0 is this much too bright
_MIN_SHARE_OF_JUMP = 2 / 3  # of a jump in the ratio, the least that the image at fault must show by itself
_MAX_SHARE_IN_OTHER = 1 / 3  # and of that, the most that the other image may show
_NARROW, _WIDE = 5, 17  # slices: windows that bridge a stretch of 4, and of 16
_TISSUE_QUANTILE = 1 / 3  # fluid raises both b=0 and the ratio, so a low quantile is tissue's
_MEDIAN_VOLUMES = 9
_LEAST_AREA_MM2 = 6000.0  # a smaller slice may be mostly ventricle or sulci, which raise the ratio as a fault does

# Living white and grey matter, to tell which of two b=0 levels is right.
_DIFFUSIVITY, _KURTOSIS, _HIGHEST_B = 0.85e-3, 0.9, 3000.0  # mm^2/s; the expansion holds to this b


def typical_log_ratio(b: float) -> float:
    """The log of b=0 over the signal at this b, in a living adult's tissue."""
    exponent = min(b, _HIGHEST_B) * _DIFFUSIVITY
    return exponent - _KURTOSIS * exponent**2 / 6


def tissue_level(values: np.ndarray) -> float:
    return float(np.quantile(values, _TISSUE_QUANTILE)) if len(values) else np.nan


def judge_across_slices(
    scan: Scan, values: np.ndarray, slices: np.ndarray, judged: np.ndarray, error: np.ndarray, lost: np.ndarray
) -> None:
    """Amend the (slices, N) `error` and `lost` that each shell gave by itself.

    `values` and `slices` are (P, N): the samples at some points of the brain, and the slice that each came from.
    """
    gradients, axis = scan.gradients, scan.grid.slice_axis
    b0s, weighted = np.flatnonzero(gradients.b0), np.flatnonzero(gradients.shell == 1)
    rows = np.flatnonzero(judged[:, b0s[0]])
    if not len(rows):
        return
    own = np.ascontiguousarray(slices[:, b0s[0]])
    members = [np.flatnonzero(own == row) for row in rows]
    floor = 1e-3 * np.abs(values[:, b0s[0]]).mean() + 1e-30

    def profile(samples: np.ndarray) -> np.ndarray:
        return np.array([tissue_level(samples[each]) for each in members])

    def median(volumes: np.ndarray) -> np.ndarray:
        return np.asarray(np.median(values[:, volumes[:: len(volumes) // _MEDIAN_VOLUMES + 1]], axis=1).clip(floor))

    signal = median(weighted)
    if len(b0s) == 2:
        ratios = np.log([profile(values[:, index].clip(floor) / signal) for index in b0s]).T
        _blame_one_of_two(ratios, np.ix_(rows, b0s), lost, gradients.shells[1])
    if len(rows) < _NARROW:
        return
    b0 = median(b0s)
    areas = np.moveaxis(scan.mask, axis, 0)[rows].sum(axis=(1, 2)) * np.delete(scan.grid.voxel_size, axis).prod()
    b0_level, level = profile(b0), profile(signal)
    b0_error, weighted_error = _errors(profile(b0 / signal), b0_level, level, areas >= _LEAST_AREA_MM2)
    if len(b0s) == 1:
        error[rows, b0s[0]] = b0_error
    for volumes, usual, errors in ((b0s, b0_level, b0_error), (weighted, level, weighted_error)):
        for place in np.flatnonzero((errors < -LOSS) | (errors > _GAIN)):
            row, expected = rows[place], usual[place] / (1 + errors[place])
            found = np.array([tissue_level(values[slices[:, index] == row, index]) for index in volumes]) / expected - 1
            error[row, volumes], lost[row, volumes] = found, found / errors[place] > 0.5  # some may be sound


def _errors(
    ratio: np.ndarray, b0: np.ndarray, weighted: np.ndarray, is_broad: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From tissue's levels in each slice, by what share the b=0 image and the weighted ones are too bright there."""
    b0_error = np.maximum(_wide_dip(ratio), _wide_dip(b0) / _MIN_SHARE_OF_JUMP)
    weighted_error = np.zeros(len(ratio))
    if is_broad.sum() >= _NARROW:
        ratio, b0, weighted = ratio[is_broad], b0[is_broad], weighted[is_broad]
        rise, common_loss = _peak(ratio), np.maximum(_dip(b0, _NARROW), _dip(weighted, _NARROW))
        common_loss *= common_loss < -_COMMON_LOSS
        # Fluid, as between the hemispheres, brightens b=0 and darkens the rest. A fault does only one.
        gain, loss = _peak(b0), _dip(weighted, _WIDE)
        b0_excess = np.minimum(rise, gain / _MIN_SHARE_OF_JUMP) * (-loss < _MAX_SHARE_IN_OTHER * gain / (1 + gain))
        b0_error[is_broad] = np.where(b0_excess > _GAIN, b0_excess, np.minimum(b0_error[is_broad], common_loss))
        weighted_loss = np.maximum(1 / (1 + rise) - 1, loss / _MIN_SHARE_OF_JUMP) * (gain < -_MAX_SHARE_IN_OTHER * loss)
        weighted_error[is_broad] = np.minimum(weighted_loss, common_loss)
    return b0_error, weighted_error


def _blame_one_of_two(ratios: np.ndarray, b0s: tuple[np.ndarray, ...], lost: np.ndarray, b: float) -> None:
    """Where two b=0 volumes differ, flag the one whose (slices, 2) log ratio is unusual, and not just the darker."""
    differ = lost[b0s].any(axis=1)
    if differ.mean() > 0.5:
        distance = np.abs(np.median(ratios, axis=0, keepdims=True) - typical_log_ratio(b))
    else:
        places = np.arange(len(ratios))
        distance = np.abs(ratios - np.interp(places, places[~differ], ratios[~differ].mean(axis=1))[:, None])
    lost[b0s] = differ[:, None] & (np.arange(2) == distance.argmax(axis=1, keepdims=True))


def _dip(profile: np.ndarray, window: int) -> np.ndarray:
    """From -1 to 0: how far each slice lies under the slices on both sides of it."""
    return np.asarray(profile / ndimage.grey_closing(profile, window, mode="nearest") - 1)


def _peak(profile: np.ndarray) -> np.ndarray:
    """From 0 up: how far each slice lies over the slices on both sides of it, and over the median."""
    around = np.maximum(ndimage.grey_opening(profile, _WIDE, mode="nearest"), np.median(profile))
    return np.asarray((profile / around - 1).clip(0))


def _wide_dip(profile: np.ndarray) -> np.ndarray:
    """As `_dip`, but the end slices count, and so does any stretch that is far under the median."""
    highest = 1.15 * np.quantile(profile, 0.7)  # the top slices are mostly fluid, and no standard for the others
    near = np.minimum(ndimage.grey_closing(profile, _NARROW, mode="mirror"), highest)
    return np.asarray((profile / np.maximum(near, np.median(profile) * (1 - _WIDE_LOSS) / (1 - LOSS)) - 1).clip(max=0))
