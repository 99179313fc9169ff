"""Changes of brightness that are the scanner's and not diffusion's: the gains of joined runs, and drift."""

from functools import partial

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.read import in_file
from kqfold.data.scan import Scan
from kqfold.data.table import name_volumes
from kqfold.errors import InputError
from kqfold.preprocess.across_slices import tissue_level, typical_log_ratio
from kqfold.preprocess.content import Samples
from kqfold.preprocess.findings import Finding
from kqfold.sphere import sh

# Changes of log brightness that are divided out, if they also stand this many standard errors clear of the scatter.
LEAST_STEP, LEAST_DRIFT, _SIGMAS = 0.08, 0.04, 4.0
LEAST_B0_STEP = 0.04  # where b=0 volumes on either side bear it out
UNLIKE_CONTRAST = 0.1  # between b=0 volumes, in the log of fluid's brightness over tissue's

_SHORTEST_RUN = 3  # volumes. Fewer that stand out are outliers
_MOST_RUNS = 8
_LEAST_SCATTER = 0.008  # of log brightness, once its dependence on direction has been fitted
_BY_DIRECTION = (0.01, 0.06)  # the range of that dependence: from anatomy alone, to cross terms of the gradients
_SHELL_STEP = 0.12  # two groups of a shell this far apart may be two shells
_SCALE_SIGMAS = 3.0  # standard deviations at which a misfit's weight in the robust fit is a quarter
_CAUCHY_SCALE, _PRIOR_COST = 0.02, 0.25  # in the cost that compares fits: of a misfit, and a squared coefficient
_FEW_WEIGHTED = 1 / 3  # of the weighted volumes: a run with fewer may not be the one that its b=0 belongs to
_CONTRADICTS = 3.0  # standard errors by which the weighted volumes alone fall short of a change
_SMOOTHED_CONTRAST = 0.5  # of UNLIKE_CONTRAST, the least that smoothing leaves. A moved b=0's blur leaves less


def estimate_gains(
    samples: Samples, gradients: Gradients, keep: np.ndarray, stretch: np.ndarray
) -> tuple[np.ndarray, list[Finding]]:
    """(N,) gains to divide by, which are 1 at the start, and what they mend.

    `keep` flags these volumes among the file's, and `stretch` is the log of each one's eddy-current stretch.
    """
    levels, count = _levels(samples.head, gradients), len(gradients)
    time = np.flatnonzero(keep) / (len(keep) - 1)
    shells = np.eye(len(gradients.shells))[gradients.shell]
    runs = (np.arange(count) >= np.arange(count)[:, None]).astype(float)  # row k is a run that starts at volume k
    nuisance = np.c_[_by_direction(levels, gradients), stretch, shells]
    fit_with = partial(_robust_fit, penalised=nuisance.shape[1] - shells.shape[1])
    _check_shells(samples, gradients, keep, levels)

    def is_only_at_b0(design: np.ndarray, change: float, sigmas: float = _CONTRADICTS) -> bool:
        """Whether the weighted volumes contradict a change along the design's last column."""
        fit, errors, _ = fit_with(design[None, ~gradients.b0], levels[~gradients.b0])
        return bool(fit[0, -1] / change < 0.5 and abs(change - fit[0, -1]) > sigmas * errors[0, -1])

    starts: list[int] = []
    while len(starts) < _MOST_RUNS:
        edges = np.array([0, *starts, count])
        places = [k for k in range(count) if np.abs(edges - k).min() >= _SHORTEST_RUN]
        if not places:
            break
        design = np.c_[nuisance, time, runs[starts].T]
        fit, errors, cost = fit_with(np.array([np.c_[design, runs[k]] for k in places]), levels)
        best = np.argmin(cost - 0.01 * gradients.b0[places])  # a run usually starts with b=0
        # A step and a drift that cancel can fit anything, so the step must show without the drift too.
        without_drift = np.c_[nuisance, runs[[*starts, places[best]]].T]
        alone = fit_with(without_drift[None], levels)[0][0, -1]
        least = LEAST_B0_STEP if _b0_on_both_sides(gradients, places[best]) else LEAST_STEP
        if abs(fit[best, -1]) < max(least, _SIGMAS * errors[best, -1]) or alone / fit[best, -1] < 0.5:
            break
        is_at_b0 = gradients.b0[places[best] - 1 : places[best] + 1].any()  # elsewhere they must bear the step out
        if is_only_at_b0(without_drift, fit[best, -1], _CONTRADICTS * is_at_b0):
            break
        starts.append(places[best])
    starts.sort()

    with_drift = np.c_[nuisance, runs[starts].T, time]
    [fit], [errors], _ = fit_with(with_drift[None], levels)
    drift = fit[-1] * (abs(fit[-1]) > max(LEAST_DRIFT, _SIGMAS * errors[-1]) and not is_only_at_b0(with_drift, fit[-1]))
    [fit], _, _ = fit_with(np.c_[nuisance, runs[starts].T][None], levels - drift * time)
    steps = fit[nuisance.shape[1] :]
    log_gains = steps @ runs[starts] + drift * time
    residual = levels - log_gains - nuisance @ fit[: nuisance.shape[1]]

    findings, run = [], runs[starts].sum(axis=0)
    for start, step in zip(starts, steps, strict=True):
        if not _b0_on_both_sides(gradients, start):
            _check_one_shell(samples, gradients, keep, run == run[start], run == run[start] - 1, log_gains)
        first = np.flatnonzero(keep)[start]
        fault = f"From volume {first} on, the scan is {np.exp(step):.2f} times as bright, as runs of unlike gain are."
        findings.append(Finding(fault, "The gain was divided out."))
    if drift:
        fault = f"The signal's intensity drifts by {np.expm1(drift):+.0%} over the scan."
        findings.append(Finding(fault, "The drift was divided out."))
    for side in (residual > _SHELL_STEP, residual < -_SHELL_STEP):
        if side.sum() >= len(side) / 8:  # fewer are outliers
            group = side & (np.abs(residual - np.median(residual[side])) < _SHELL_STEP)
            _check_one_shell(samples, gradients, keep, group, ~group, levels)
    log_gains = _tied_to_b0(samples, gradients, run, log_gains)
    # Stretching spreads the signal over more voxels, unless the scanner has made up for that.
    stretch_slope = fit[nuisance.shape[1] - shells.shape[1] - 1]  # -1 if it has not, and 0 if it has
    spread = -stretch * (stretch_slope < -0.5)
    return np.exp(log_gains + spread), findings


def unlike_b0s(scan: Scan, samples: Samples, keep: np.ndarray) -> list[Finding]:
    """From the corrected scan and its uncorrected samples. `keep` flags its volumes among the file's."""
    is_b0, numbers = scan.gradients.b0, np.flatnonzero(keep)[scan.gradients.b0]
    unlike = _contrast_difference(scan.signal[:: len(scan.signal) // 20_000 + 1, is_b0])
    unlike *= _contrast_difference(samples.head[is_b0].T) > _SMOOTHED_CONTRAST * UNLIKE_CONTRAST
    if unlike.max() < UNLIKE_CONTRAST:
        return []
    named = name_volumes(np.isin(range(len(keep)), numbers[unlike >= UNLIKE_CONTRAST]))
    return [
        Finding(
            f"The b=0 volumes differ in contrast, {named} by {np.expm1(unlike.max()):.0%}, as those of runs with "
            "unlike echo times do. No gain mends that, so densities and diffusivities may be biased: "
            "process each run alone."
        )
    ]


def _contrast_difference(b0: np.ndarray) -> np.ndarray:
    """(n,) how far the log of fluid's brightness over tissue's lies from the usual, in (V, n) b=0 values."""
    tissue, fluid = np.quantile(b0, [0.3, 0.98], axis=0)
    if tissue.min() <= 0:
        return np.zeros(len(tissue))
    contrast = np.log(fluid / tissue)
    return np.asarray(np.abs(contrast - contrast[np.abs(contrast - contrast[:, None]).sum(axis=0).argmin()]))


def _tied_to_b0(samples: Samples, gradients: Gradients, run: np.ndarray, log_gains: np.ndarray) -> np.ndarray:
    """Where a few volumes beside b=0 differ from all the rest, tissue's diffusivity says which b=0 goes with."""
    b0, weighted = gradients.b0, gradients.shell == 1
    beside = ~b0 & np.isin(run, run[b0])
    if len(set(run[b0])) > 1 or beside.sum() >= _FEW_WEIGHTED * (~b0).sum():
        return log_gains
    head = (samples.head / np.exp(log_gains)[:, None]).clip(1e-30)
    excess = np.log(tissue_level(head[b0].mean(axis=0) / head[weighted].mean(axis=0)))
    excess -= typical_log_ratio(gradients.shells[1])
    step = np.median(log_gains[~b0 & ~beside]) - log_gains[b0].mean()
    return np.where(b0, log_gains, log_gains - step) if abs(excess - step) < abs(excess) else log_gains


def _check_shells(samples: Samples, gradients: Gradients, keep: np.ndarray, levels: np.ndarray) -> None:
    """Refuse shells that brighten with b, and one whose (N,) `levels` fall into two groups as b-values would."""
    medians = np.median(samples.head[:, ::8], axis=1)
    by_shell = [np.median(medians[gradients.shell == shell]) for shell in range(1, len(gradients.shells))]
    for low, high, dim, bright in zip(gradients.shells[1:], gradients.shells[2:], by_shell, by_shell[1:], strict=False):
        both = np.flatnonzero(np.isin(gradients.shell, np.flatnonzero(np.isin(gradients.shells, [low, high]))))
        # Shells that follow each other may be runs of unlike gain, if each has its own b=0.
        changes = both[1:][np.diff(gradients.shell[both]) != 0]
        if bright > dim and not (len(changes) == 1 and gradients.counts[0] > 1 and _are_runs(medians, gradients)):
            raise InputError(
                f"the brain is {bright / max(dim, 1e-30):.2f} times as bright in the volumes that its table lists at "
                f"b={high:.0f} as in those at b={low:.0f}, where it should be darker. Give the scan's true b-values."
            )
    for shell in np.flatnonzero(gradients.counts[1:] >= 4 * _SHORTEST_RUN) + 1:
        members = gradients.shell == shell
        fewest = max(_SHORTEST_RUN, members.sum() // 8)
        ordered = np.sort(levels[members])[fewest - 1 : 1 - fewest]
        if (gaps := np.diff(ordered)).max() > _SHELL_STEP:
            group = members & (levels > ordered[gaps.argmax()])
            _check_one_shell(samples, gradients, keep, group, ~group, levels)


def _are_runs(medians: np.ndarray, gradients: Gradients) -> bool:
    return bool(medians[gradients.b0].max() > np.exp(LEAST_STEP) * medians[gradients.b0].min())


def _b0_on_both_sides(gradients: Gradients, start: int) -> bool:
    return bool(gradients.b0[:start].any() and gradients.b0[start:].any())


def _levels(head: np.ndarray, gradients: Gradients) -> np.ndarray:
    """(N,) log brightness against the volume's shell, where that varies least with direction."""
    logs = np.log(np.maximum(head[:, :: head.shape[1] // 4000 + 1], 1e-3 * np.abs(head).mean() + 1e-30))
    levels = np.zeros(len(gradients))
    for shell in np.flatnonzero(gradients.counts):
        members = gradients.shell == shell
        ratios = logs[members] - logs[members].mean(axis=0)
        variation = np.abs(ratios - np.median(ratios, axis=1, keepdims=True)).mean(axis=0)
        levels[members] = np.median(ratios[:, variation <= np.median(variation)], axis=1)
    return levels


def _by_direction(levels: np.ndarray, gradients: Gradients) -> np.ndarray:
    """(N, 8 for each shell) terms of degree 1 and 2 in the gradient, as large as the levels' jumps suggest."""
    terms = np.c_[gradients.directions, np.sqrt(2) * sh.basis(gradients.directions, 2)[:, 1:]]
    shells = (gradients.shell == shell for shell in range(1, len(gradients.shells)))
    sizes = [members * np.clip(np.median(np.abs(np.diff(levels[members]))), *_BY_DIRECTION) for members in shells]
    return np.hstack([size[:, None] * terms for size in sizes])


def _robust_fit(designs: np.ndarray, values: np.ndarray, penalised: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit (N,) values with each of (K, N, p) designs: the coefficients, their standard errors, and the (K,) costs.

    The first `penalised` coefficients have a prior variance of 1.
    """
    count, size = designs.shape[1:]
    weights, scale = np.ones(designs.shape[:2]), np.full((len(designs), 1), 0.2)
    prior = np.diag(np.arange(size) < penalised)
    for _ in range(8):
        weighted = designs.mT * weights[:, None]
        inverse = np.linalg.inv(
            weighted @ designs + prior * (scale[..., None] / _SCALE_SIGMAS) ** 2 + 1e-7 * np.eye(size)
        )
        fit = inverse @ (weighted @ values)[..., None]
        misfit = np.abs(values - (designs @ fit)[..., 0])
        # A fit of p terms can pass through p values, so the scatter is read from the rest.
        scatter = 1.4826 * np.median(np.sort(misfit, axis=1)[:, min(size // 2, count // 2) :], axis=1, keepdims=True)
        scale = np.maximum(scale / 2, _SCALE_SIGMAS * np.maximum(scatter, _LEAST_SCATTER))
        weights = 1 / (1 + (misfit / scale) ** 2) ** 2
    freedom = weights.sum(axis=1) - np.trace(inverse @ weighted @ designs, axis1=1, axis2=2)
    scatter = np.maximum(scatter, np.sqrt((weights * misfit**2).sum(axis=1) / freedom.clip(1))[:, None])
    errors = np.maximum(scatter, _LEAST_SCATTER) * np.sqrt(np.diagonal(inverse, axis1=1, axis2=2))
    return (
        fit[..., 0],
        errors,
        np.log1p((misfit / _CAUCHY_SCALE) ** 2).sum(axis=1) + (fit[:, :penalised] ** 2).sum(axis=(1, 2)) * _PRIOR_COST,
    )


def _check_one_shell(
    samples: Samples, gradients: Gradients, keep: np.ndarray, group: np.ndarray, rest: np.ndarray, levels: np.ndarray
) -> None:
    """Refuse a shell in which a `group` of volumes differs from the `rest` as another b-value does, and not as a gain.

    A gain scales the air's noise as it does the head, and every tissue alike.
    """
    for shell in np.flatnonzero(gradients.counts[1:]) + 1:
        members = gradients.shell == shell
        one, other = members & group, members & rest
        if min(one.sum(), other.sum()) < _SHORTEST_RUN:
            continue
        step = np.median(levels[one]) - np.median(levels[other])
        if abs(step) < _SHELL_STEP:
            continue
        # Where all the fibres run one way, direction alone sorts the volumes into bright and dark.
        design, logs = np.c_[sh.basis(gradients.directions, 2), one], np.log(samples.head.clip(1e-30)).mean(axis=1)
        if np.linalg.lstsq(design[one | other], logs[one | other])[0][-1] / step < 0.5 and members.sum() > 8:
            continue
        b0, first, second = (samples.head[flags].mean(axis=0).clip(1e-30) for flags in (gradients.b0, one, other))
        ratio = np.log(first / second)
        decay = np.log(b0 / second) - ratio * one.sum() / (one | other).sum()  # so weighted, their errors are unrelated
        slow, fast = np.quantile(decay, [0.25, 0.75])
        # Were it all b, the log of their ratio would grow in step with the decay.
        by_tissue = (np.median(ratio[decay >= fast]) - np.median(ratio[decay <= slow])) / step
        expected = (np.median(decay[decay >= fast]) - np.median(decay[decay <= slow])) / np.median(decay)
        air = [np.quantile(samples.air[flags].mean(axis=0), 0.25) if samples.air.size else 0 for flags in (one, other)]
        if by_tissue > 0.5 * expected or (min(air) > 0 and np.log(air[0] / air[1]) / step < 0.5):
            raise InputError(
                f"its table lists {members.sum()} volumes as one shell, at b={gradients.shells[shell]:.0f}, but they "
                f"look like two: the brain is {np.exp(step):.2f} times as bright in {name_volumes(in_file(one, keep))} "
                "as in the rest, and no gain explains it. Give the scan's true b-values; if the lengths of its vectors "
                "encode them, use --vector-lengths=scale-b. If it is one shell, remove the darker volumes."
            )
