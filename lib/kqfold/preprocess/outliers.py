"""Lost and corrupt samples: slices that disagree with their prediction, and voxels that were zeroed.

Slices are judged as they were acquired, before any resampling has mixed them. A lesion is in every volume, and so in
the prediction too.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from kqfold.data.scan import Scan
from kqfold.data.table import MIN_DIRECTIONS
from kqfold.preprocess.across_slices import judge_across_slices
from kqfold.preprocess.prediction import impute, precision, residuals
from kqfold.preprocess.spikes import LEAST_AMPLITUDE, find_spikes

# A slice's mean is an outlier if it is this share from its prediction, and far beyond the spread over volumes.
MEAN_ERROR, MEAN_SPREADS = 0.15, 5.0
# So is its pattern, at this many times the usual RMS error and this share of the signal.
RMS_RATIO, RMS_ERROR = 2.2, 0.12
VOLUME_ERROR = 0.2  # in the median slice, from which a volume is lost whole
B0_VOLUME_ERROR = 0.12  # the same at b=0, where direction plays no part

_MAX_ANISOTROPY_BIAS = 0.7  # anisotropy moves a slice's mean by less than this share of its usual RMS error
_DARK = 0.65  # of the same slice's usual mean
_BY_DIRECTION = 0.05  # the most that is put down to a volume's direction
# Few directions predict each other poorly, so their limits are wider.
_FEW_DIRECTIONS, _FEW_DIRECTIONS_SLACK = (6, 10), (1.6, 1.0)
_SUSPECT = 1.25  # times the usual RMS error
_NOISIER_GROUP = 3  # volumes. One or two that are unlike the rest throughout are outliers
# b=0's and the rest's. After motion a point's nearest slice may be half a voxel from it.
_MOVED_RMS_FACTORS = 3.0, 1.3
_ALWAYS_LOST = 0.6  # of a slice's signal, however much its volumes differ
_NEARLY_WORST = 0.8  # of a slice's highest score: the volumes that are taken out together
_SAMPLE = 40_000  # voxels
_MIN_SLICE, _MIN_SHARE = 40, 0.08  # voxels in a slice that is judged, and their share of the largest's
_ROUNDS = 8
_ZERO_SIGMAS = 3.0  # a zero is a lost sample where the others stand this far above their noise
_BLANK = 0.8  # of a slice's voxels: with more zeros it is lost whole
_MIN_ZEROS = 20  # in a volume. Fewer come of rounding, or of clipping after interpolation
_MAD = 1.4826  # standard deviations in a median absolute deviation


@dataclass(frozen=True, eq=False)
class Outliers:
    error: np.ndarray  # (slices, N) each slice's mean over its prediction, less 1; NaN where it was not judged
    slices: np.ndarray  # (slices, N) those that are lost
    share: np.ndarray  # (N,) of each volume's judged voxels, the share in lost slices
    zeros: dict[int, np.ndarray]  # by volume, the (Z, 3) indices of voxels that were zeroed

    @property
    def volumes(self) -> np.ndarray:
        """(N,) those that have lost any sample."""
        return np.asarray(self.slices.any(axis=0) | np.isin(np.arange(len(self.share)), list(self.zeros)))

    def grossest(self, loss: float) -> "Outliers":
        """Only the zeros, and the slices that have lost this share of their signal. No movement explains those."""
        slices = self.slices & (self.error < -loss)
        return replace(self, slices=slices, share=self.share * slices.sum(axis=0) / self.slices.sum(axis=0).clip(1))

    def lost(self, volume: int, shape: tuple[int, ...], axis: int) -> np.ndarray:
        """(X, Y, Z) a volume's lost voxels, as it was acquired."""
        flags = np.zeros(shape, bool)
        np.moveaxis(flags, axis, 0)[self.slices[:, volume]] = True
        if volume in self.zeros:
            flags[tuple(self.zeros[volume].T)] = True
        return flags


def find_outliers(scan: Scan, transforms: np.ndarray | None = None, gains: np.ndarray | None = None) -> Outliers:
    """From an uncorrected scan, with its (N, 4, 4) `Motion.transforms` and (N,) gains."""
    gradients, count = scan.gradients, scan.mask.shape[scan.grid.slice_axis]
    gains = np.ones(len(gradients)) if gains is None else gains
    is_moved = transforms is not None and bool((transforms != np.eye(4)).any())
    values, slices = _samples(scan, transforms if is_moved else None)
    values /= gains.astype(np.float32)
    error, lost = np.full((count, len(gradients)), np.nan), np.zeros((count, len(gradients)), bool)
    # Zeros in part of a slice are found one by one, and the rest of it is judged without them.
    if (is_zero := values == 0).any():
        is_blank = _by_slice(slices, is_zero, count) > _BLANK * _by_slice(slices, None, count)
        slices = np.where(is_zero & ~is_blank[slices, np.arange(len(gradients))], -1, slices)
    sizes = _by_slice(slices, None, count)
    judged = sizes >= max(_MIN_SLICE, _MIN_SHARE * sizes.max())
    suspects = lost.copy()
    zeros: dict[int, np.ndarray] = {}
    for shell in np.flatnonzero(gradients.counts):
        members = np.flatnonzero(gradients.shell == shell)
        if len(members) == 1:
            error[:, members], suspects[:, members] = 0, True
            continue
        own = np.ascontiguousarray(values[:, members])
        inverse = precision(own, gradients.directions[members], gradients.shells[shell])
        error[:, members], lost[:, members], suspects[:, members] = _judge(
            own, slices[:, members], judged[:, members], inverse, is_moved, bool(shell)
        )
        noise = _MAD * np.median(np.abs(residuals(own[:: len(own) // 2000 + 1], inverse)))
        least = _ZERO_SIGMAS * noise * gains[members].max()
        zeros |= _zeroed(scan, members, least)
        if shell == 1 and gradients.counts[0] == 1:  # the only b=0 should be brighter still than these
            lone = np.flatnonzero(gradients.b0)
            zeros |= {k: v for k, v in _zeroed(scan, np.r_[lone, members], least).items() if k in lone}
    judge_across_slices(scan, values, slices, judged, error, lost)
    lost = (lost | find_spikes(scan, suspects & judged & ~lost)) & judged
    zeros = {index: voxels[~lost[voxels[:, scan.grid.slice_axis], index]] for index, voxels in zeros.items()}
    share = (sizes * lost).sum(axis=0) / np.maximum((sizes * judged).sum(axis=0), 1)
    return Outliers(
        np.where(judged, error, np.nan), lost, share, {i: v for i, v in zeros.items() if len(v) >= _MIN_ZEROS}
    )


def _samples(scan: Scan, transforms: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """(P, N) values at some points of the brain, each from one acquired slice, and that slice; -1 outside the mask."""
    axis, shape = scan.grid.slice_axis, np.array(scan.mask.shape)
    region = scan.mask if transforms is None else ndimage.binary_erosion(scan.mask, border_value=1)
    rows = np.flatnonzero(region[scan.mask] & scan.signal.any(axis=1))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_SAMPLE])
    voxels = np.argwhere(scan.mask)[rows]
    if transforms is None:
        return scan.signal[rows], np.repeat(voxels[:, axis, None], len(scan.gradients), axis=1)
    values, slices = np.zeros((len(transforms), len(rows)), np.float32), np.zeros((len(transforms), len(rows)), int)
    for index, transform in enumerate(transforms):
        places = transform[:3, :3] @ voxels.T + transform[:3, 3:]
        places[axis] = places[axis].round()
        volume = np.full(scan.mask.shape, np.nan, np.float32)
        volume[scan.mask] = scan.signal[:, index]
        values[index] = ndimage.map_coordinates(volume, places, order=1, mode="nearest")
        inside = ((places > -0.5) & (places < shape[:, None] - 0.5)).all(axis=0) & np.isfinite(values[index])
        slices[index] = np.where(inside, places[axis], -1)
    return np.ascontiguousarray(np.nan_to_num(values.T)), slices.T


def _by_slice(slices: np.ndarray, values: np.ndarray | None, count: int) -> np.ndarray:
    """(count, n) sums of (P, n) values in each slice of each volume, or with None the samples there."""
    volumes = slices.shape[1]
    bins = ((slices + 1) * volumes + np.arange(volumes)).ravel()
    sums = np.bincount(bins, None if values is None else values.ravel(), (count + 1) * volumes)
    return sums.reshape(-1, volumes)[1:]


def _judge(
    values: np.ndarray, slices: np.ndarray, judged: np.ndarray, inverse: np.ndarray, is_moved: bool, is_weighted: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One shell's (slices, n) errors, lost slices, and those worth a search for spikes.

    A bad slice spoils the others' predictions, so the worst go first.
    """
    count, volumes = judged.shape
    sizes = np.maximum(_by_slice(slices, None, count), 1)
    means = _by_slice(slices, values, count) / sizes
    lost = judged & (means < _DARK * np.quantile(means, 0.6, axis=1, keepdims=True))  # a first guess
    spread = np.diag(inverse) ** -0.5  # a direction with no near neighbour is predicted less well
    spread /= np.median(spread)
    for _ in range(_ROUNDS):
        filled, unknown = values.copy(), slices < 0
        if lost.any():
            unknown |= lost[slices, np.arange(volumes)]
        impute(filled, unknown, inverse)
        predicted = filled - residuals(filled, inverse)
        level = np.maximum(_by_slice(slices, predicted, count), 1e-30)
        error = _by_slice(slices, values - predicted, count) / level
        rms = np.sqrt(_by_slice(slices, (values - predicted) ** 2, count) * sizes) / level / spread
        usual = _typical(rms, judged & ~lost) if volumes > 3 else np.median(rms[judged] if judged.any() else rms)
        # A group of volumes may be noisier throughout: with fewer averages, or measured among predicted ones.
        noisier = _over_slices(rms / np.maximum(usual, 1e-6), judged & ~lost)
        if (noisier > _SUSPECT).sum() >= _NOISIER_GROUP:
            rms /= noisier.clip(1)
        least = RMS_ERROR * (_MOVED_RMS_FACTORS[is_weighted] if is_moved else 1)
        by_pattern = rms / np.maximum(RMS_RATIO * usual, least) * (volumes > 2)
        most = VOLUME_ERROR if is_weighted else B0_VOLUME_ERROR
        score = np.maximum(_by_mean(error, judged, lost, usual, spread.clip(1), most), by_pattern) * judged
        score /= np.interp(volumes, _FEW_DIRECTIONS, _FEW_DIRECTIONS_SLACK) if is_weighted else 1
        fresh = np.where(lost, 0, score)
        found = (score > 1) & (lost | (fresh >= _NEARLY_WORST * fresh.max(axis=1, keepdims=True)))
        found &= np.argsort(np.argsort(-score, axis=1), axis=1) < max(volumes // 2, volumes - MIN_DIRECTIONS)
        if (found == lost).all():
            break
        lost = found
    rest = np.where(lost, 0, rms)
    is_worst = rest > _NEARLY_WORST * rest.max(axis=1, keepdims=True)
    return error, lost, is_worst & (rest > np.maximum(_SUSPECT * usual, LEAST_AMPLITUDE / 2))


def _by_mean(
    error: np.ndarray, judged: np.ndarray, lost: np.ndarray, usual_rms: np.ndarray, spread: np.ndarray, most: float
) -> np.ndarray:
    """(slices, n) the error of each slice's mean, or of its whole volume's, over what is allowed: `most`, for that."""
    volumes = error.shape[1]

    def loss(values: np.ndarray) -> np.ndarray:
        # Signal is lost far more often than gained, and of two volumes that differ the darker is at fault.
        return np.asarray(np.maximum(-values, values / 2 * (volumes > 2)))

    usual = _typical(np.abs(error), judged & ~lost) if volumes > 3 else 0
    limit = np.maximum(MEAN_ERROR, np.maximum(_MAX_ANISOTROPY_BIAS * usual_rms, MEAN_SPREADS * usual)) * spread
    overall = _over_slices(error, judged)
    by_slice = loss(error - overall.clip(-_BY_DIRECTION, _BY_DIRECTION)) / np.minimum(limit, _ALWAYS_LOST)
    is_throughout = (judged & (loss(error) > most / 2)).sum(axis=0) > 0.8 * judged.sum(axis=0)
    return np.asarray(np.maximum(by_slice, is_throughout * loss(overall) / (most * spread)))


def _over_slices(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(n,) each volume's median over its chosen slices, or 0."""
    return np.asarray(np.ma.median(np.ma.array(values, mask=~chosen), axis=0).filled(0))


def _typical(values: np.ndarray, sound: np.ndarray) -> np.ndarray:
    """(slices, 1) the median over the sound volumes. Where many are spoilt, the slices around say what is usual."""
    own = np.ma.median(np.ma.array(values, mask=~sound), axis=1).filled(np.nan)
    known = np.isfinite(own)
    # As a column: SciPy 1.15 and 1.16 read out of bounds in a 1-D array that is much shorter than the window.
    own[known] = np.minimum(own[known], 1.5 * ndimage.median_filter(own[known, None], (7, 1), mode="nearest")[:, 0])
    return np.asarray(np.nan_to_num(own, nan=np.inf)[:, None])


def _zeroed(scan: Scan, members: np.ndarray, least: float) -> dict[int, np.ndarray]:
    """By volume, the voxels that are exactly zero where the rest of the shell is over `least`."""
    rows = np.flatnonzero(~scan.signal.all(axis=1))
    signal = scan.signal[rows][:, members]
    is_zero = signal == 0
    is_zero &= (signal.sum(axis=1) > least * np.maximum((~is_zero).sum(axis=1), 1))[:, None]
    voxels = np.argwhere(scan.mask)[rows] if is_zero.any() else np.empty((0, 3), int)
    return {int(index): voxels[flags] for index, flags in zip(members, is_zero.T, strict=True) if flags.any()}
