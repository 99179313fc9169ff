"""Least squares at thousands of nodes at once, each on the people who have it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from kqfold.statistics.design import LEAST_FREEDOM

CONFIDENCE = 0.95
_SINGULAR = 1e-9  # the least eigenvalue of a Gram matrix, which is the identity when no one is missing
_NO_SCATTER = 1e-10  # of a node's size: with less, its values are constant but for rounding


@dataclass(frozen=True, eq=False)
class Responses:
    """(n, V) values with gaps. Nodes that lack the same people share a pattern, and the work that depends on it."""

    values: np.ndarray  # (n, V) with 0 where missing
    present: np.ndarray  # (n, patterns) 1 or 0
    pattern: np.ndarray  # (V,)

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """From values with NaN where missing."""
        known = np.isfinite(values)
        packed = np.ascontiguousarray(np.packbits(known, axis=0).T)
        _, first, pattern = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        return cls(np.where(known, values, 0), known[:, first].astype(float), pattern)

    @property
    def counts(self) -> np.ndarray:
        """(V,) the people at each node."""
        return np.asarray(self.present.sum(axis=0).astype(int)[self.pattern])


@dataclass(frozen=True, eq=False)
class Fit:
    """Arrays are NaN at a node whose people don't fix the model."""

    estimates: np.ndarray  # (p, V)
    unscaled: np.ndarray  # (patterns, p, p) the inverse of X'X
    residuals: np.ndarray  # (n, V), 0 where missing or not fitted
    sigma: np.ndarray  # (V,) their standard deviation
    freedom: np.ndarray  # (V,)
    pattern: np.ndarray  # (V,)

    @property
    def errors(self) -> np.ndarray:
        """(p, V) the estimates' standard errors."""
        return np.asarray(np.sqrt(np.diagonal(self.unscaled, axis1=1, axis2=2))[self.pattern].T * self.sigma)

    @property
    def t(self) -> np.ndarray:
        """(p, V)."""
        return np.asarray(self.estimates / self.errors)

    @property
    def margins(self) -> np.ndarray:
        """(p, V) half the width of each CONFIDENCE interval."""
        return np.asarray(self.errors * special.stdtrit(self.freedom, (1 + CONFIDENCE) / 2))

    def p_value(self, t: np.ndarray) -> np.ndarray:
        """Two-sided, of (..., V) statistics."""
        return np.asarray(2 * special.stdtr(self.freedom, -np.abs(t)))

    def deviation(self, row: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(V,) what is expected of a new person with this (p,) row, and the t statistic of their values against it."""
        expected, leverage = row @ self.estimates, (self.unscaled @ row @ row)[self.pattern]
        return expected, (values - expected) / (self.sigma * np.sqrt(1 + leverage))


def least_squares(design: np.ndarray, responses: Responses) -> Fit:
    """Fit an (n, p) design of full rank. In an orthonormal basis, its units and offsets cost no precision."""
    basis, triangle = np.linalg.qr(design)
    size, pattern = design.shape[1], responses.pattern
    grams = (responses.present.T @ (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)).reshape(-1, size, size)
    is_fixed = (np.linalg.eigvalsh(grams)[:, 0] > _SINGULAR) & (responses.present.sum(axis=0) >= size + LEAST_FREEDOM)
    inverses = np.linalg.inv(np.where(is_fixed[:, None, None], grams, np.eye(size)))
    coefficients = np.einsum("vij,jv->iv", inverses[pattern], basis.T @ responses.values)
    residuals = (responses.values - basis @ coefficients) * responses.present[:, pattern]
    freedom = responses.counts - size
    sigma = np.sqrt(np.einsum("nv,nv->v", residuals, residuals) / freedom.clip(1))
    is_fitted = is_fixed[pattern] & (sigma > _NO_SCATTER * np.abs(responses.values).max(axis=0))
    back, unknown = np.linalg.inv(triangle), np.where(is_fitted, 1, np.nan)
    residuals[:, ~is_fitted] = 0
    return Fit(
        back @ coefficients * unknown, back @ inverses @ back.T, residuals, sigma * unknown, freedom * unknown, pattern
    )
