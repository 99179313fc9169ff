"""When a training has converged, and which methods a table may put in order."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

Convergence = Literal["converged", "too few epochs", "did not learn", "not converged"]
History = Sequence[Mapping[str, Any]]

MIN_EPOCHS = 6  # the curve is judged in sixths
TOLERANCE = 0.02  # a relative change of the loss that is too small to matter


def convergence(history: History, warm: bool = False) -> Convergence:
    """Whether the loss had stopped falling by the last third of the epochs.

    `warm` says that training began from trained weights, which may have had nothing left to learn.
    """
    if len(history) < MIN_EPOCHS:
        return "too few epochs"
    sixths = np.array_split([epoch["training"] for epoch in history], 6)
    first, earlier, last = history[0]["training"], sixths[3].mean(), sixths[5].mean()
    if not warm and first - last < TOLERANCE * abs(first):
        return "did not learn"
    if history[0]["validation"] is None:
        # The last weights are kept. A training loss can tend to zero, so it is judged against where it began.
        change, scale = abs(earlier - last), first
    else:
        losses = [epoch["validation"] for epoch in history]
        change, scale = min(losses[: len(losses) - len(losses) // 3]) - min(losses), min(losses)
    return "converged" if change <= TOLERANCE * abs(scale) else "not converged"


def rank_ranges(scores: Mapping[str, Sequence[float]], higher_is_better: bool) -> dict[str, tuple[int, int]]:
    """Each method's best and worst possible rank, from its score with each seed.

    One is ahead of another only if their means lie further apart than the seeds of either do.
    """
    means = np.array([np.mean(values) for values in scores.values()]) * (1 if higher_is_better else -1)
    spreads = np.array([np.ptp(values) for values in scores.values()])
    ahead = means[:, None] - means > np.maximum(spreads[:, None], spreads)
    return {name: (1 + int(ahead[:, at].sum()), len(scores) - int(ahead[at].sum())) for at, name in enumerate(scores)}
