"""CSD's constraint matrix A, in factors that are several times cheaper to apply than A itself.

HEALPix points lie on rings, so an SH synthesis is a Legendre sum for each ring and then a Fourier
sum along it. A ring's points come in fours that mirror each other, and each Fourier term needs only
one of a four's sums and differences, which `butterflies` forms. And a product of two harmonics is a
short sum of harmonics of up to twice the degree, so A' diag(w) A follows from the SH moments of w.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, hadamard

from kqfold.physics.solver.linalg import Array, Sparse, pack
from kqfold.sphere import healpix, sh

ROUNDING = 1e-13  # an entry of a factor that is smaller is zero in exact arithmetic


class Constraints(NamedTuple):
    """Factors are in the order in which they apply. `butterflies` follows `forward`, and precedes the others."""

    matrix: Array  # (M, n) A: the FOD's amplitudes, then each isotropic tissue
    forward: tuple[Sparse, Sparse]  # x -> A x
    adjoint: tuple[Sparse, Sparse]  # w -> A' w
    gram: tuple[Sparse, Sparse, Sparse]  # w -> the lower triangle of A' diag(w) A


@cache
def constraints(lmax: int, isotropic: int) -> Constraints:
    """Non-negativity of one FOD on the HEALPix hemisphere, and of `isotropic` further tissues."""
    directions = healpix.hemisphere()
    directions = np.where(directions[:, 2:] < 0, -directions, directions)  # the same axes, on fewer rings
    directions = _in_fours(directions)
    basis, doubled = sh.basis(directions, lmax), sh.basis(directions, 2 * lmax)
    size = basis.shape[1]

    def extended(factor: Array) -> Array:
        factor = np.where(np.abs(factor) < ROUNDING, 0, factor)
        return np.asarray(block_diag(factor, np.eye(isotropic)) if isotropic else factor)

    i, j = np.tril_indices(size)
    gaunt = np.linalg.solve(doubled.T @ doubled, doubled.T @ (basis[:, i] * basis[:, j])).T
    i, j = np.tril_indices(size + isotropic)
    products = np.zeros((len(i), gaunt.shape[1] + isotropic))
    products[(i < size) | (i == j)] = extended(gaunt)

    legendre, fourier = map(extended, _ring_factors(directions, lmax))
    wide_legendre, wide_fourier = map(extended, _ring_factors(directions, 2 * lmax))
    return Constraints(
        extended(basis),
        (pack(legendre), pack(fourier)),
        (pack(fourier.T), pack(legendre.T)),
        (pack(wide_fourier.T), pack(wide_legendre.T), pack(products)),
    )


def _in_fours(directions: Array) -> Array:
    """Reordered, so that each is next to its mirror images in x and y. On an axis, quarter turns complete the four."""
    x, y, z = directions.round(9).T
    return directions[np.lexsort((y, x, np.abs(x), np.abs(x * y).round(6), z))]


def _ring_factors(directions: Array, lmax: int) -> tuple[Array, Array]:
    """(legendre, fourier) whose product, after `butterflies`, is the SH basis; they meet at (ring, m)."""
    _, first, ring = np.unique(directions[:, 2].round(9), return_index=True, return_inverse=True)
    heights = directions[first, 2]
    meridian = sh.basis(np.c_[np.sqrt(1 - heights**2), 0 * heights, heights], lmax)
    column = np.arange(meridian.shape[1])
    m = np.concatenate([np.arange(-degree, degree + 1) for degree in range(0, lmax + 1, 2)])
    legendre = np.zeros((len(heights), 2 * lmax + 1, len(m)))
    legendre[:, m + lmax, column] = meridian[:, column - m + np.abs(m)]

    orders = np.arange(-lmax, lmax + 1)
    phase = np.abs(orders) * np.arctan2(directions[:, 1], directions[:, 0])[:, None]
    fourier = np.zeros((len(directions), len(heights), len(orders)))
    fourier[np.arange(len(directions)), ring] = np.where(orders < 0, np.sin(phase), np.cos(phase))
    fourier = hadamard(4) / 4 @ fourier.reshape(len(directions) // 4, 4, -1)
    return legendre.reshape(-1, len(m)), fourier.reshape(len(directions), -1)
