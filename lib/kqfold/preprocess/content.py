"""Whether each volume is what the table says it is, told from the image itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from kqfold.data.gradients import Gradients
from kqfold.data.masking import bright_level
from kqfold.data.table import Listing, name_volumes
from kqfold.errors import InputError
from kqfold.preprocess.coarse import CoarseGrid
from kqfold.preprocess.findings import Finding
from kqfold.preprocess.splines import separable

_POINTS = 10_000
_SMOOTHING_MM = 2.0  # so that neither noise nor a small movement makes two volumes unlike
_NEGATIVE_SHARE = 0.4  # of the positive values' sum. Real-valued data have a few percent, and phase about as much again
_SLOWEST_DIFFUSION = 2e-4  # mm^2/s: even fixed tissue is brighter at b=0 than this would leave it
_NO_BRAIN = 0.35  # of the usual correlation of a volume with the rest of its shell
_NOISE, _NOISE_CONTRAST = 0.1, 0.35  # smoothed noise is this unlike the head, and varies by this share of its mean
_AIR = 0.3  # of the brain's weighted signal. What is brighter around it is fluid, as in a cropped image
_ALIKE = 0.8  # the correlation from which a volume is taken for an image of another kind
_TRACE = 0.35  # of the usual difference between a volume and its shell's mean
_SURELY_B0 = 1.5  # times the main shell's level: with no b=0 to compare, no weighted volume is so bright
_B0_LEVEL = 0.8  # of a listed b=0's level, the least of one that is listed as weighted
_NEARER = (0.25, 0.5)  # times as unlike one kind of image as the other: to be relabelled as b=0, and to be dropped
_LOW_SHELL = 0.6  # of the main shell's b. A lower one looks much like b=0
_BLANK_AIR = 0.3  # the share of the air that is zero in a derived image, over that in the measured ones
_NO_B0 = 0.15  # the correlation with b=0 under which a listed one shows no brain
_BLANK = "is blank, or noise alone"


@dataclass(frozen=True, eq=False)
class Samples:
    """Each volume's smoothed values at some points of the head, and at some in the air around it."""

    head: np.ndarray  # (N, P)
    air: np.ndarray  # (N, Q)
    head_share: float  # of the image

    @classmethod
    def of(cls, volumes: Sequence[np.ndarray], weighted: np.ndarray, coarse: CoarseGrid) -> "Samples":
        smoothing, random = coarse.smoothing(_SMOOTHING_MM), np.random.default_rng(0)
        some = [index for index in np.flatnonzero(weighted).tolist() if volumes[index].any()] or [0]
        some = some[:: len(some) // 9 + 1]
        usual = separable(np.median([volumes[index] for index in some], axis=0), smoothing)
        is_head = ndimage.binary_fill_holes(usual >= 0.6 * bright_level(usual) if usual.max() > 0 else usual <= 0)
        # Clear of the scalp, and of the brain's edge, which a movement or a scanner's own mask would change.
        inner = ndimage.binary_erosion(is_head, iterations=2, border_value=1)
        regions = inner if inner.sum() > is_head.sum() / 5 else is_head, ~is_head
        head, air = (np.sort(random.permutation(np.flatnonzero(flags))[:_POINTS]) for flags in regions)
        values = np.array([separable(volume, smoothing).ravel()[np.r_[head, air]] for volume in volumes])
        return cls(values[:, : len(head)], values[:, len(head) :], float(is_head.mean()))

    def select(self, volumes: np.ndarray) -> "Samples":
        return Samples(self.head[volumes], self.air[volumes], self.head_share)


@dataclass(frozen=True, eq=False)
class Content:
    """What a file's volumes show, as (N,) flags."""

    b0: np.ndarray
    usable: np.ndarray
    blank: np.ndarray  # weighted volumes that were to be measured, and show nothing
    findings: list[Finding]  # where that differs from the table


def identify_volumes(samples: Samples, listing: Listing) -> Content:
    """Refuses a phase series, a scan with no b=0, and a table whose b=0 entries are not the image's."""
    head = samples.head
    _check_magnitude(head, samples.air)
    listed, directed = listing.b0, ~listing.b0 & listing.directions.any(axis=1)
    is_blank = directed & ~head.any(axis=1)
    directed &= ~is_blank
    if not directed.any():
        return Content(listed, np.ones(len(listed), bool), is_blank, [])
    shell = np.zeros(len(listed), int)
    shell[directed] = Gradients.of(listing.bvals[directed], listing.directions[directed]).shell
    levels = np.median(head, axis=1)
    main = shell == 1 + np.argmax(np.bincount(shell)[1:])
    weighted, b = np.median(head[main][:: main.sum() // 15 + 1], axis=0), listing.bvals[main].mean()
    is_bright = levels > np.median(levels[main]) * np.exp(_SLOWEST_DIFFUSION * min(b, 1500))

    everywhere = np.c_[head[:, ::4], samples.air[:, ::4]]
    is_noise = np.abs(_correlation(everywhere, everywhere[main].mean(axis=0))) < _NOISE
    is_noise &= everywhere.std(axis=1) < _NOISE_CONTRAST * everywhere.mean(axis=1)
    has_air = samples.air.size and np.median(samples.air[main][0]) < _AIR * np.median(levels[main])
    is_noise &= ~is_bright | bool(has_air)  # deep in the brain, b=0 need not resemble the weighted images
    wrong, b0 = _not_b0(head, listed & ~is_noise, is_bright, weighted)
    wrong |= dict.fromkeys(np.flatnonzero(listed & is_noise).tolist(), "shows no brain")
    if b0 is None:
        relabel = is_bright & ~listed & ~directed  # as GE writes b=0
        misplaced = levels > _SURELY_B0 * np.median(levels[main])
        misplaced &= directed & (listing.bvals >= b - 1)
    else:
        as_b0, as_weighted = _correlation(head, b0), _correlation(head, weighted)
        relabel = (
            ~listed & is_bright & (1 - as_b0 < _NEARER[0] * (1 - as_weighted)) & (levels > _B0_LEVEL * np.median(b0))
        )
        relabel &= ~directed | (listing.bvals >= _LOW_SHELL * b)
        relabel &= as_b0 > _correlation(head, _adc(b0, weighted))
        misplaced = relabel & directed
    if wrong and misplaced.any():
        raise InputError(
            f"it does not fit its gradient table, {listing.b_path.name}: {name_volumes(misplaced)} looks like b=0 "
            f"but is listed as weighted, and volume {min(wrong)} is listed as b=0 but {wrong[min(wrong)]}. "
            "Give this scan's own table, with the volumes in the image's order."
        )
    if wrong and b0 is None and not relabel.any():
        first = min(wrong)
        raise InputError(
            f"it has no b=0 image: volume {first} (counting from 0), which {listing.b_path.name} lists as one, "
            f"{wrong[first]}. Give the magnitude series with its b=0 volumes, and the table converted with it."
        )
    wrong |= dict.fromkeys(np.flatnonzero(is_blank).tolist(), _BLANK)
    for index in np.flatnonzero(np.bincount(shell)[1:]) + 1:
        members = np.flatnonzero((shell == index) & ~relabel)
        wrong |= {int(members[place]): why for place, why in _not_weighted(samples.select(members)).items()}

    findings = [
        Finding(f"The table does not describe {name_volumes(flags)}, which {why}.", "Dropped.")
        for why in dict.fromkeys(wrong.values())
        for flags in [np.isin(range(len(listed)), [index for index in wrong if wrong[index] == why])]
    ]
    sole = np.setdiff1d(np.flatnonzero(listed | relabel), list(wrong))
    if (
        len(sole) == 1
        and samples.air.size
        and np.mean(samples.air[sole] <= 0) > np.mean(samples.air[main] <= 0) + _BLANK_AIR
    ):
        findings.append(
            Finding(
                f"The only b=0 volume, volume {sole[0]}, is blank around the head, where the others have noise. "
                "It looks like a derived image, such as the ADC map: if so, give the scan with its measured b=0."
            )
        )
    if relabel.any():
        fault = f"The table lists a b=0 image at b={listing.bvals[relabel][0]:.0f}: {name_volumes(relabel)}."
        findings.append(Finding(fault, "Taken as b=0."))
    reasons = np.array([wrong.get(index, "") for index in range(len(listed))])
    return Content(listed | relabel, reasons == "", reasons == _BLANK, findings)


def check_remaining_b0(samples: Samples, b0: np.ndarray, lost: np.ndarray) -> None:
    """Of two b=0 volumes that differ, the darker can be dropped only if it is the same image."""
    if b0.sum() == 2 and (b0 & lost).any() and _correlation(samples.head[b0], samples.head[b0][0]).min() < _ALIKE:
        raise InputError(
            f"the table lists {name_volumes(b0)} as b=0, but they are unlike each other, and neither is clearly the "
            "wrong one. Look at them, and remove the one that is no b=0 image from the scan and its table."
        )


def _check_magnitude(head: np.ndarray, air: np.ndarray) -> None:
    values = np.c_[head[:, ::10], air[:, ::10]]
    negative, positive = (np.maximum(sign * values, 0).sum(axis=1) for sign in (-1, 1))
    if (is_phase := negative > _NEGATIVE_SHARE * positive).any():
        raise InputError(
            f"there are about as many negative values as positive in {name_volumes(is_phase)}, as in a phase image. "
            "Give the magnitude series alone; dcm2niix ends the names of phase images in _ph."
        )


def _not_b0(
    head: np.ndarray, listed: np.ndarray, is_bright: np.ndarray, weighted: np.ndarray
) -> tuple[dict[int, str], np.ndarray | None]:
    """What is wrong with each listed b=0 volume that is none, and the values of a typical one that is."""
    wrong = {int(index): "is no brighter than the weighted volumes" for index in np.flatnonzero(listed & ~is_bright)}
    bright = np.flatnonzero(listed & is_bright)
    likeness = np.array([_correlation(head[bright], head[index]) for index in bright]).reshape(len(bright), len(bright))
    # Row i has each volume's likeness to the ADC map that volume i would give as b=0.
    as_adc = np.array([_correlation(head[bright], each) for each in _adc(head[bright], weighted)]).reshape(
        likeness.shape
    )
    is_adc = ((as_adc > _ALIKE) & (1 - as_adc < _NEARER[1] * (1 - likeness)) & (as_adc > as_adc.T)).any(axis=0)
    if is_adc.all():
        return wrong, None
    # Volumes of one kind outvote the rest. Between two, b=0 is the one with the weighted images' shading.
    votes = likeness[:, ~is_adc].sum(axis=1) + 0.1 * _correlation(head[bright], weighted) - 10 * is_adc
    b0 = head[bright[votes.argmax()]]
    as_b0, as_weighted = _correlation(head, b0), _correlation(head, weighted)
    for index in np.flatnonzero(listed):
        if index in bright[is_adc]:
            wrong[int(index)] = "is an ADC map"
        elif as_weighted[index] > _ALIKE and 1 - as_weighted[index] < _NEARER[1] * (1 - as_b0[index]):
            wrong[int(index)] = "is a trace or a weighted image"
        elif as_b0[index] > _ALIKE:
            wrong.pop(int(index), None)  # dim, but that is a gain or a loss of signal
        elif as_b0[index] < _NO_B0:
            wrong[int(index)] = "shows no brain"
    return wrong, b0


def _not_weighted(shell: Samples) -> dict[int, str]:
    """What is wrong with each volume of a shell that was not measured along its direction."""
    count = len(shell.head)
    if count < 3:
        return {}
    values = np.c_[shell.head[:, ::2], shell.air[:, ::2]]
    likeness = _correlation(values, np.median(values[:: count // 15 + 1], axis=0))
    is_empty = likeness < _NO_BRAIN * np.median(likeness)
    kept = np.flatnonzero(~is_empty)
    logs = np.log(np.maximum(shell.head[kept, ::2], 1e-3 * shell.head.mean() + 1e-30))
    differences = (logs - logs.mean(axis=0)).std(axis=1)
    is_trace = (differences < _TRACE * np.quantile(differences, 0.25)) & (count > 6)
    wrong = dict.fromkeys(np.flatnonzero(is_empty).tolist(), _BLANK)
    return wrong | dict.fromkeys(kept[is_trace].tolist(), "is the trace image, the mean of its shell")


def _adc(b0: np.ndarray, weighted: np.ndarray) -> np.ndarray:
    """In units of 1 / b."""
    return np.asarray((np.log(np.maximum(b0, 1e-30)) - np.log(np.maximum(weighted, 1e-30))).clip(0, 5))


def _correlation(rows: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(n,) Pearson's, of (n, P) with (P,). A constant gives 0."""
    rows, other = (each - each.mean(axis=-1, keepdims=True, dtype=float) for each in (rows, other))
    return np.asarray(rows @ other / np.maximum(np.linalg.norm(rows, axis=1) * np.linalg.norm(other), 1e-200))
