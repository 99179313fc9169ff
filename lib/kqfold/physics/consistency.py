"""Exact data consistency: the tissues that best fit the measured k-q samples while staying near a guess.

With H the forward matrix, M(k) the volumes measured at spatial frequency k, and P a diagonal penalty, the c that
minimises |M (H c - y)|^2 + (c - z)' P (c - z) is, frequency by frequency,

    c = z + estimate - resolution z,   estimate = G H' M y,   resolution = G H' M H,   G = (H' M H + P)^-1.

With all of k-space measured, M is the identity and the same holds voxel by voxel.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy import fft

PLANE = (-3, -2)  # of (..., rows, columns, channels)


@dataclass(frozen=True, eq=False)
class Consistency:
    """The step for one acquisition. `half` is columns // 2 + 1, as real images need only half of k-space."""

    matrix: np.ndarray  # (M, C)
    inverse: np.ndarray  # G: (C, C), or (rows, half, C, C) when volumes have masks of their own
    resolution: np.ndarray  # the same shape
    measured: np.ndarray | None  # (rows, half, 1), 1 where any volume was measured; None if k-space is full

    @classmethod
    def of(cls, matrix: np.ndarray, penalty: np.ndarray, masks: np.ndarray | None = None) -> Self:
        """From an (M, C) forward matrix, a (C,) penalty and symmetric (rows, columns, M) masks in FFT order."""
        gram, measured = matrix.T @ matrix, None
        if masks is not None and not masks.all():
            half = masks[:, : masks.shape[1] // 2 + 1]
            measured = half.any(-1, keepdims=True).astype("f4")
            if (half != measured).any():
                gram = np.tensordot(half.astype(float), matrix[:, :, None] * matrix[:, None], 1)
        inverse = np.linalg.inv(gram + np.diag(penalty))
        resolution = np.eye(len(penalty)) - inverse * penalty
        return cls(matrix.astype("f4"), inverse.astype("f4"), resolution.astype("f4"), measured)

    def estimate(self, images: np.ndarray) -> np.ndarray:
        """(..., rows, columns, M) zero-filled images -> (..., C). With full k-space any leading shape will do."""
        if self.inverse.ndim == 2:
            return images @ (self.matrix.astype(float) @ self.inverse).astype("f4")
        return self._filter(self.inverse, images @ self.matrix)

    def resolve(self, tissues: np.ndarray) -> np.ndarray:
        """The estimate that noise-free measurements of these (..., rows, columns, C) tissues would give."""
        return self._filter(self.resolution, tissues)

    def step(self, guess: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        """The minimiser c for the guess z, given the `estimate` of the measured images."""
        return guess + estimate - self.resolve(guess)

    def _filter(self, matrices: np.ndarray, images: np.ndarray) -> np.ndarray:
        if matrices.ndim == 2:
            images = images @ matrices.T
        if self.measured is None:
            return images
        kspace = fft.rfft2(images, axes=PLANE) * self.measured
        if matrices.ndim > 2:
            kspace = (matrices @ kspace[..., None].view("f4")).view("c8")[..., 0]
        return fft.irfft2(kspace, images.shape[-3:-1], axes=PLANE)


def cached_step(matrix: np.ndarray, penalty: np.ndarray, masks: np.ndarray | None) -> Consistency:
    """`Consistency.of`, kept for the next scan: a study's scans share their masks, and inverting under them is slow."""
    if masks is None:
        return Consistency.of(matrix, penalty)
    return _step(*((array.tobytes(), array.dtype, array.shape) for array in (matrix, penalty, masks)))


@lru_cache(maxsize=2)
def _step(*arrays: tuple[bytes, np.dtype, tuple[int, ...]]) -> Consistency:
    return Consistency.of(*(np.frombuffer(data, dtype).reshape(shape) for data, dtype, shape in arrays))
