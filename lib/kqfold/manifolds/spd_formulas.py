"""Exp, Log, distance and the Fréchet mean under the affine-invariant metric, with their derivatives.

With Y = L L' and L^-1 X L^-T = U diag(x) U', both maps are P diag(f(x)) P' for P = L U. Their
derivatives need only divided differences of f, which stay finite where eigenvalues meet; the
derivative of U, which does not, never appears. Nothing here imports torch.

Arrays are planes (N, 6, G): the entries xx, yy, zz, xy, xz, yz of N members of G groups. Each
formula takes the anchor's six numbers first.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kqfold.manifolds import lanes
from kqfold.manifolds.lanes import Formula, Number, Numbers, polynomial
from kqfold.manifolds.spd_algebra import (
    ENTRIES,
    PAIRS,
    TINY,
    apply,
    cholesky,
    compose,
    congruence,
    dot,
    eigh,
    hadamard,
    inverse,
    product,
    rows,
    scale,
    subtract,
    transpose,
)

ROWS, COLUMNS = (list(axis) for axis in zip(*PAIRS, strict=True))
MAX_NEWTON_STEPS = 30
SERIES = 0.05  # below this x, a series replaces x coth x, whose closed form divides zero by zero


def _stretches(logs: Numbers, values: Numbers) -> Numbers:
    """x coth x, x being half the gap between two log-eigenvalues: how curvature stretches their plane.

    The divided differences of log and exp, and the Hessian of squared distance, all follow from it.
    """
    result = []
    for i, j in PAIRS[3:]:
        x = 0.5 * (logs[i] - logs[j])
        series = polynomial(x * x, [1, 1 / 3, -1 / 45, 2 / 945])
        result.append(series.where(x.abs() < SERIES, x * (values[i] + values[j]) / (values[i] - values[j])))
    return result


def _midpoints(v: Numbers) -> Numbers:
    return [0.5 * (v[i] + v[j]) for i, j in PAIRS[3:]]


def _logs(values: Numbers) -> Numbers:
    return [value.clamp_min(TINY).log() for value in values]


def _exps(logs: Numbers) -> Numbers:
    return [log.exp() for log in logs]


def _diagonalise(given: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """x, P and P^-T, where the first matrix is P P' and the second is P diag(x) P'."""
    factor, whiten = cholesky(given[:6])
    values, vectors = eigh(congruence(whiten, given[6:12]))
    return values, product(factor, vectors), product(transpose(whiten), vectors)


def _as_matrix(g: Numbers) -> Numbers:
    """A gradient by plane as a symmetric matrix: an off-diagonal plane stands for two entries."""
    return [*g[:3], *scale(0.5, g[3:])]


def _as_planes(g: Numbers) -> Numbers:
    return [*g[:3], *scale(2, g[3:])]


def _pull_back(p: Numbers, q: Numbers, gradient: Numbers, slopes: Numbers, x: Numbers, f: Numbers) -> Numbers:
    """Gradients of P diag(f(x)) P' for the second matrix and the anchor, from f's divided differences."""
    inner = congruence(transpose(p), _as_matrix(gradient))
    for_anchor = subtract([*f, *_midpoints(f)], hadamard(slopes, [*x, *_midpoints(x)]))
    return [entry for each in (slopes, for_anchor) for entry in _as_planes(congruence(q, hadamard(inner, each)))]


def _log(given: Numbers) -> Numbers:
    values, p, _ = _diagonalise(given)
    return compose(p, _logs(values))


def _log_gradient(given: Numbers) -> Numbers:
    values, p, q = _diagonalise(given)
    logs = _logs(values)
    between = [h / middle for h, middle in zip(_stretches(logs, values), _midpoints(values), strict=True)]
    return _pull_back(p, q, given[12:], [*(1 / value for value in values), *between], values, logs)


def _exp(given: Numbers) -> Numbers:
    logs, p, _ = _diagonalise(given)
    return compose(p, _exps(logs))


def _exp_gradient(given: Numbers) -> Numbers:
    logs, p, q = _diagonalise(given)
    values = _exps(logs)
    between = [middle / h for h, middle in zip(_stretches(logs, values), _midpoints(values), strict=True)]
    return _pull_back(p, q, given[12:], [*values, *between], logs, values)


def _squared_distance(given: Numbers) -> Numbers:
    logs = _logs(_diagonalise(given)[0])
    return [dot(logs, logs)]


def _squared_distance_gradient(given: Numbers) -> Numbers:
    values, _, q = _diagonalise(given)
    pull = scale(2 * given[12], _logs(values))
    for_point = compose(q, [each / value for each, value in zip(pull, values, strict=True)])
    return [*_as_planes(for_point), *_as_planes(compose(q, scale(-1, pull)))]


def _squared_length(given: Numbers) -> Numbers:
    whitened = congruence(cholesky(given[:6])[1], given[6:12])
    return [dot(whitened, _as_planes(whitened))]


def _squared_length_gradient(given: Numbers) -> Numbers:
    metric = inverse(given[:6])
    turn = product(rows(metric), rows(given[6:12]))
    pair = congruence(rows(metric), given[6:12]), scale(-1, congruence(turn, metric))
    return [entry for each in pair for entry in _as_planes(scale(2 * given[12], each))]


def _weighted(given: Numbers) -> Numbers:
    return scale(given[6], given[:6])


def _newton_terms(given: Numbers) -> Numbers:
    """One weighted point's share of the whitened mean Log (6) and of the Hessian less the identity (21)."""
    weight: Number = given[12]
    values, vectors = eigh(congruence(cholesky(given[:6])[1], given[6:12]))
    logs = _logs(values)
    excess = [0.5 * weight * (h - 1) for h in _stretches(logs, values)]
    # Curvature acts only on u v' + v u' for the three pairs of eigenvectors: these are their entries.
    pairs = [[vectors[i][a] * vectors[j][b] + vectors[j][a] * vectors[i][b] for a, b in PAIRS[3:]] for i, j in PAIRS]
    diagonal, off = pairs[:3], pairs[3:]
    mixed = [entry for row in diagonal for entry in apply(off, hadamard(row, excess))]
    return [*compose(vectors, scale(weight, logs)), *compose(diagonal, excess), *compose(off, excess), *mixed]


def _solve(hessian: Numbers, right: Numbers) -> Numbers:
    """The Hessian's inverse applied to a whitened symmetric matrix, by 3 x 3 blocks."""
    first = inverse([*(entry + 1 for entry in hessian[:3]), *hessian[3:6]])
    mixed = hessian[12:15], hessian[15:18], hessian[18:21]
    off = [*(entry + 0.5 for entry in hessian[6:9]), *hessian[9:12]]
    second = inverse(subtract(off, congruence(transpose(mixed), first)))
    doubled = apply(rows(second), subtract(right[3:], apply(transpose(mixed), apply(rows(first), right[:3]))))
    return _as_matrix([*apply(rows(first), subtract(right[:3], apply(mixed, doubled))), *doubled])


def _newton_step(given: Numbers) -> Numbers:
    """Mean (6) and summed terms (27) -> the next mean (6) and the step's squared length."""
    logs, vectors = eigh(_solve(given[12:], given[6:12]))
    return [*compose(product(cholesky(given[:6])[0], vectors), _exps(logs)), dot(logs, logs)]


def _mean_adjoint(given: Numbers) -> Numbers:
    """Mean (6), its gradient (6) and the Hessian (21) -> the gradient of the weighted sum of Logs."""
    factor, whiten = cholesky(given[:6])
    solved = _solve(given[12:], congruence(transpose(factor), _as_matrix(given[6:12])))
    return _as_planes(congruence(transpose(whiten), solved))


# Each with the formula of its gradient.
LOG = Formula(_log, 12, 6), Formula(_log_gradient, 18, 6, 6)
EXP = Formula(_exp, 12, 6), Formula(_exp_gradient, 18, 6, 6)
SQUARED_DISTANCE = Formula(_squared_distance, 12, 1), Formula(_squared_distance_gradient, 13, 6, 6)
SQUARED_LENGTH = Formula(_squared_length, 12, 1), Formula(_squared_length_gradient, 13, 6, 6)

NEWTON_TERMS, NEWTON_STEP = Formula(_newton_terms, 13, 0, 27), Formula(_newton_step, 33, 7)
WEIGHTED_SUM, MEAN_ADJOINT = Formula(_weighted, 7, 0, 6), Formula(_mean_adjoint, 33, 6)


def newton_mean(
    points: Any, weights: Any, last_step: float, evaluate: Callable[..., Any], steps: int | None = None
) -> tuple[Any, Any]:
    """Points (N, 6, G) and weights (N, 1, G) that sum to one -> means (1, 6, G) and Hessians (1, 21, G).

    Newton's method ends with the first step under `last_step`, which leaves far less than its square.
    Given a number of `steps`, it takes just those and reads no value, so it never waits for a device.
    """
    mean = evaluate(WEIGHTED_SUM, points, weights)[1]
    for _ in range(steps or MAX_NEWTON_STEPS):
        terms = evaluate(NEWTON_TERMS, mean, points, weights)[1]
        stepped = evaluate(NEWTON_STEP, mean, terms)[0]
        mean = stepped[:, :6]
        if not steps and not (stepped[:, 6] > last_step**2).any():
            break
    return mean, terms[:, 6:]


def frechet_mean(tensors: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Affine-invariant means (..., 3, 3) of positive-definite tensors (..., N, 3, 3).

    Weights (..., N) are non-negative, on any scale. A tensor of weight zero is ignored, whatever it
    holds, so groups of different sizes can be padded; a group with no weight gives NaN.
    """
    members = tensors.shape[-3]
    shares = np.broadcast_to(np.ones(1) if weights is None else weights, tensors.shape[:-2])
    used = np.where(shares[..., None, None] > 0, tensors, np.eye(3))
    planes = np.ascontiguousarray(used[..., ROWS, COLUMNS].reshape(-1, members, 6).transpose(1, 2, 0))
    shares = np.ascontiguousarray(shares.reshape(-1, members).T, np.float64)
    with np.errstate(invalid="ignore"):
        mean, _ = newton_mean(planes, (shares / shares.sum(0))[:, None], 1e-6, lanes.evaluate)
    return mean[0].T[:, ENTRIES].reshape(*tensors.shape[:-3], 3, 3)
