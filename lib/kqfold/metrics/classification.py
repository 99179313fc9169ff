"""Scores of a two-way decision, and their intervals.

Labels (N,) are True for patients. Log odds are (R, N): one row for each repeat of a cross-validation, each scored
whole and the scores averaged. Repeats reuse the same people, so they never narrow an interval.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from scipy.optimize import brentq

LEVEL = 0.95  # of the confidence intervals
RESAMPLES = 2000  # of a bootstrap, which leaves 50 draws in each tail
_Z = NormalDist().inv_cdf((1 + LEVEL) / 2)

Interval = tuple[float, float]


def auc(labels: np.ndarray, log_odds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(B,): the chance that a patient outranks a control, when people are taken `counts` (B, N) times each."""
    wins = sum(np.sign(row[labels, None] - row[~labels]) for row in log_odds) / (2 * len(log_odds)) + 0.5
    patients, controls = counts[:, labels], counts[:, ~labels]
    return ((patients @ wins) * controls).sum(1) / (patients.sum(1) * controls.sum(1))


def accuracy(labels: np.ndarray, log_odds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(B,): the share of people on the right side of zero."""
    return counts @ ((log_odds > 0) == labels).mean(0) / counts.sum(1)


def resampled_counts(labels: np.ndarray, families: np.ndarray, seed: int = 0) -> np.ndarray:
    """(B, N): bootstrap draws of whole families, among those of patients, of controls and of both in turn."""
    names, family = np.unique(families, return_inverse=True)
    kinds = np.sign(np.bincount(family, labels)) - np.sign(np.bincount(family, ~labels))
    random = np.random.default_rng(seed)
    counts = np.zeros((RESAMPLES, len(names)))
    for kind in np.unique(kinds):
        size = np.count_nonzero(kinds == kind)
        counts[:, kinds == kind] = random.multinomial(size, np.full(size, 1 / size), RESAMPLES)
    return counts[:, family]


def percentile_interval(draws: np.ndarray, among: int = 1) -> Interval:
    """Widened, by Bonferroni's rule, if it is one `among` several that must all hold."""
    tail = (1 - LEVEL) / 2 / among
    low, high = np.quantile(draws, [tail, 1 - tail])
    return float(low), float(high)


def wilson_interval(share: float, count: int) -> Interval:
    """For a proportion. Unlike the bootstrap's, it keeps some width when all are right."""
    pull = _Z**2 / count
    half = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return max((share + pull / 2 - half) / (1 + pull), 0.0), min((share + pull / 2 + half) / (1 + pull), 1.0)


def auc_interval(found: float, patients: int, controls: int) -> Interval:
    """Newcombe's score interval: the AUCs that `found` does not reject, by Hanley and McNeil's variance at each.

    It is to an AUC what Wilson's is to a proportion. A bootstrap's is too narrow near 1, and has no width there.
    """

    def excess(true: float) -> float:
        spread = 1 + ((patients + controls) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        return (found - true) ** 2 - _Z**2 * true * (1 - true) * spread / (patients * controls)

    inside = min(max(found, 1e-9), 1 - 1e-9)  # 0 and 1 are themselves roots
    low, high = (brentq(excess, end, inside) if abs(found - end) > 1e-9 else end for end in (0.0, 1.0))
    return low, high


def scores(labels: np.ndarray, log_odds: np.ndarray, families: np.ndarray) -> dict[str, tuple[float, float, float]]:
    """Each score with the ends of its interval. Relatives count as one observation."""
    result = {}
    for name, among in (("accuracy", np.ones_like(labels)), ("sensitivity", labels), ("specificity", ~labels)):
        share = float(accuracy(labels, log_odds, among[None].astype(float))[0])
        result[name] = share, *wilson_interval(share, len(set(families[among])))
    found = float(auc(labels, log_odds, np.ones((1, len(labels))))[0])
    return result | {"auc": (found, *auc_interval(found, len(set(families[labels])), len(set(families[~labels]))))}


def paired_difference(
    score: Callable[..., np.ndarray], labels: np.ndarray, first: np.ndarray, second: np.ndarray, families: np.ndarray
) -> tuple[float, float, float]:
    """The first method's score less the second's, and its interval when both face the same resampled people."""
    counts = np.vstack([np.ones(len(labels)), resampled_counts(labels, families)])
    firsts, seconds = score(labels, first, counts), score(labels, second, counts)
    if np.allclose([firsts, seconds], 1):  # no resampling can show a loss, yet either may be as low as its own interval
        loss = 1 - scores(labels, first, families)[score.__name__][1]
        return 0.0, -loss, loss
    gains = firsts - seconds
    return float(gains[0]), *percentile_interval(gains[1:])


def roc(labels: np.ndarray, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates along the curve, the true ones averaged over the repeats."""
    false = np.linspace(0, 1, 501)
    true = []
    for row in log_odds:
        above = row >= np.r_[np.inf, np.unique(row)[::-1]][:, None]
        true.append(np.interp(false, above[:, ~labels].mean(1), above[:, labels].mean(1)))
    return np.r_[0, false], np.r_[0, np.mean(true, 0)]
