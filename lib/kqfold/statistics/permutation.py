"""P-values corrected for all nodes by the largest statistic under permutation (Freedman and Lane, 1983).

The residuals of the model without the tested column are permuted against the design, and the whole model is fitted
again. A person's gaps travel with their residuals, so one permutation serves every node, whoever it lacks. Permuting
the design's rows instead is the same, and makes all nodes' fits one matrix product.
"""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from kqfold import threads
from kqfold.jit import njit
from kqfold.statistics.regression import Fit, Responses, least_squares

_BLOCK_ROWS = 512  # of the permuted designs that are multiplied at once
_LEAST_PIVOT = 1e-4  # below it, the people at a node don't fix a permuted design
_TIE = 1e-4  # a permutation that reproduces the data differs from it by single precision's rounding


def corrected_p(
    design: np.ndarray,
    families: Sequence[Sequence[int]],
    responses: Responses,
    fit: Fit,
    edges: np.ndarray,
    permutations: int,
    seed: int,
) -> np.ndarray:
    """(p, V) family-wise p-values, from threshold-free cluster enhancement along each tract. NaN where not tested.

    Args:
        design: (n, p).
        families: sets of its columns. Each set is corrected together, over all nodes.
        fit: of `responses` on `design`.
        edges: (T + 1,) where each tract's nodes begin. Tracts of one node are simply compared by their t.
    """
    count, size = design.shape
    columns = [column for family in families for column in family]
    basis, triangle = np.linalg.qr(design)
    contrasts, basis = np.linalg.inv(triangle)[columns], basis.astype(np.float32)
    residuals = np.empty((len(columns), *responses.values.shape), np.float32)
    for own, column in zip(residuals, columns, strict=True):
        reduced = least_squares(np.delete(design, column, axis=1), responses).residuals * np.isfinite(fit.sigma)
        own[:] = reduced / (np.linalg.norm(reduced, axis=0) + 1e-300)
    absent, freedom = (1 - responses.present).astype(np.float32), np.nan_to_num(fit.freedom)
    first, second = np.tril_indices(size)
    products, block = (basis[:, first] * basis[:, second]).T, max(_BLOCK_ROWS // size, 1)

    def largest(start: int) -> np.ndarray:
        random = np.random.default_rng([seed, start])
        orders = np.array([random.permutation(count) for _ in range(min(block, permutations - start))])
        lost = products[:, orders].reshape(-1, count) @ absent  # what the gaps take from each Gram matrix
        sums = basis.T[:, orders].reshape(-1, count) @ residuals
        shape = len(columns), size, len(orders), -1
        return np.asarray(
            _largest(
                sums.reshape(shape), lost.reshape(len(first), *shape[2:]), contrasts, responses.pattern, freedom, edges
            )
        )

    with threadpool_limits(1):
        maxima = np.concatenate(threads.each(largest, range(0, permutations, block)))
    result = np.full(fit.estimates.shape, np.nan)
    for family in families:
        null = np.sort(maxima[:, [columns.index(column) for column in family]].max(axis=1))
        for column in family:
            exceeding = permutations - np.searchsorted(null, enhanced(fit.t[column], edges) * (1 - _TIE))
            result[column] = np.where(np.isfinite(fit.sigma), (1 + exceeding) / (1 + permutations), np.nan)
    return result


def enhanced(t: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(V,) threshold-free cluster enhancement (Smith and Nichols, 2009) of statistics of either sign.

    At each node it is the integral of sqrt(extent(h)) h^2 from h = 0 to |t|, where extent(h) is the length of the
    stretch around the node in which t has its sign and |t| is at least h. NaN counts as 0.
    """
    scores = np.zeros(len(t))
    _enhance(np.nan_to_num(t), edges, scores, np.empty((3, len(t)), np.int64))
    return scores


@njit(cache=True, nogil=True, error_model="numpy")
def _enhance(t: np.ndarray, edges: np.ndarray, scores: np.ndarray, work: np.ndarray) -> None:
    """Exactly, in one pass: a node's score is that of the higher node bounding its stretch, plus the part above it."""
    stack, order, parents = work[0], work[1], work[2]
    for tract in range(len(edges) - 1):
        start, end = edges[tract], edges[tract + 1]
        while start < end:
            stop = start + 1
            while stop < end and (t[stop] > 0) == (t[start] > 0):
                stop += 1
            depth = done = 0
            for node in range(start, stop + 1):
                height = abs(t[node]) if node < stop else -1.0
                while depth and abs(t[stack[depth - 1]]) > height:
                    depth -= 1
                    own, left = stack[depth], stack[depth - 1] if depth else start - 1
                    base = max(abs(t[left]) if depth else -1.0, height)
                    parents[own] = -1 if base < 0 else node if base == height else left
                    scores[own] = np.sqrt(node - left - 1) * (abs(t[own]) ** 3 - max(base, 0) ** 3) / 3
                    order[done], done = own, done + 1
                if node < stop:
                    stack[depth], depth = node, depth + 1
            for place in range(done - 1, -1, -1):  # a parent leaves the stack after its children
                if parents[order[place]] >= 0:
                    scores[order[place]] += scores[parents[order[place]]]
            start = stop


@njit(cache=True, nogil=True, error_model="numpy")
def _largest(
    sums: np.ndarray,
    lost: np.ndarray,
    contrasts: np.ndarray,
    pattern: np.ndarray,
    freedom: np.ndarray,
    edges: np.ndarray,
) -> np.ndarray:
    """(B, C) the largest enhanced t of each permutation and tested column.

    `sums` (C, p, B, V) are the permuted basis times residuals of unit length, and `lost` (p (p + 1) / 2, B, patterns)
    the lower triangle of the identity less each Gram matrix G. With G = LL', t = w'z / (|w| sigma), where
    z = L^-1 sums and w = L^-1 contrast.
    """
    columns, size, count, nodes = sums.shape
    maxima, factors = np.zeros((count, columns)), np.empty((lost.shape[2], size, size))
    weights, z = np.empty((lost.shape[2], size)), np.empty(size)
    t, scores, work = np.empty(nodes), np.empty(nodes), np.empty((3, nodes), np.int64)
    for permutation in range(count):
        for own in range(len(factors)):  # Cholesky's, with each diagonal entry inverted
            entry = 0
            for i in range(size):
                for j in range(i + 1):
                    value = (i == j) - lost[entry, permutation, own]
                    for k in range(j):
                        value -= factors[own, i, k] * factors[own, j, k]
                    inverted = 1 / np.sqrt(value) if i == j and value > _LEAST_PIVOT else np.nan
                    factors[own, i, j], entry = inverted if i == j else value * factors[own, j, j], entry + 1
        for column in range(columns):
            for own in range(len(factors)):
                length = 0.0
                for i in range(size):
                    value = contrasts[column, i]
                    for k in range(i):
                        value -= factors[own, i, k] * weights[own, k]
                    weights[own, i] = value * factors[own, i, i]
                    length += weights[own, i] ** 2
                for i in range(size):
                    weights[own, i] /= np.sqrt(length)
            for node in range(nodes):
                own, along, explained = pattern[node], 0.0, 0.0
                for i in range(size):
                    value = np.float64(sums[column, i, permutation, node])
                    for k in range(i):
                        value -= factors[own, i, k] * z[k]
                    z[i] = value * factors[own, i, i]
                    along, explained = along + weights[own, i] * z[i], explained + z[i] * z[i]
                statistic = along * np.sqrt(freedom[node] / max(1 - explained, 1e-7))
                t[node] = statistic if np.isfinite(statistic) else 0
            _enhance(t, edges, scores, work)
            maxima[permutation, column] = scores.max()
    return maxima
