"""Real, even, orthonormal spherical harmonics, in MRtrix3's order and signs."""

import numpy as np

LMAX = 8
COEFFICIENTS = 45
_CHUNK = 2048  # voxels whose bases stay in cache


def convention(lmax: int = LMAX, axes: str = "world") -> dict[str, object]:
    """What a sidecar says of the coefficients in its image."""
    return {"Basis": "MRtrix3", "Degree": lmax, "Axes": axes}


def degrees(lmax: int = LMAX) -> np.ndarray:
    """The degree l of each coefficient."""
    even = np.arange(0, lmax + 1, 2)
    return np.repeat(even, 2 * even + 1)


def basis(directions: np.ndarray, lmax: int = LMAX) -> np.ndarray:
    """(..., 3) unit vectors -> (..., coefficients).

    The recurrence runs on P_l^m / sin^m, with sin^m e^(i m azimuth) = (x + iy)^m, so it needs no angles.
    """
    x, y, z = np.moveaxis(np.asarray(directions, float), -1, 0)
    values = np.empty(((lmax + 1) * (lmax + 2) // 2, *z.shape))
    diagonal, phase = (4 * np.pi) ** -0.5, np.ones_like(z, complex)
    for m in range(lmax + 1):
        if m:
            diagonal *= -np.sqrt(1 + 0.5 / m)
            phase = phase * (x + 1j * y)
        before, legendre, step = np.zeros_like(z), np.full_like(z, diagonal), 1.0
        for degree in range(m, lmax + 1):
            if degree > m:
                last_step, step = step, np.sqrt((4 * degree**2 - 1) / (degree**2 - m**2))
                before, legendre = legendre, step * (z * legendre - before / last_step)
            if degree % 2:
                continue
            centre = degree * (degree + 1) // 2
            if m:
                values[centre + m] = np.sqrt(2) * legendre * phase.real
                values[centre - m] = np.sqrt(2) * legendre * phase.imag
            else:
                values[centre] = legendre
    return np.ascontiguousarray(np.moveaxis(values, 0, -1))


def evaluate(series: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """(V, K) values of (V, 45) series, each at its own (V, K, 3) directions."""
    values = np.empty(directions.shape[:2], np.float32)
    for start in range(0, len(series), _CHUNK):
        rows = slice(start, start + _CHUNK)
        values[rows] = np.einsum("vkc,vc->vk", basis(directions[rows]), series[rows])
    return values


def fit(directions: np.ndarray, smoothness: float) -> np.ndarray:
    """(45, Q): takes values at Q directions to a series, under a Laplace-Beltrami penalty that spares the mean."""
    measured, degree = basis(directions), degrees()
    return np.linalg.solve(measured.T @ measured + np.diag(smoothness * (degree * (degree + 1.0)) ** 2), measured.T)


def rotation(turn: np.ndarray, lmax: int = LMAX) -> np.ndarray:
    """The matrix that turns a series as the orthogonal (3, 3) `turn` turns vectors."""
    points = np.random.default_rng(0).normal(size=(4 * len(degrees(lmax)), 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return np.linalg.lstsq(basis(points, lmax), basis(points @ turn.T, lmax))[0].T


def to_dipy(affine: np.ndarray) -> np.ndarray:
    """(45, 45): from a series in world axes to DIPY's default basis, along the voxel axes of this affine.

    That basis, legacy descoteaux07, is MRtrix3's with each degree's orders reversed.
    """
    left, _, right = np.linalg.svd(affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0))  # drops any shear
    centres = degrees() * (degrees() + 1) // 2
    return np.asarray(rotation((left @ right).T)[2 * centres - np.arange(COEFFICIENTS)])
