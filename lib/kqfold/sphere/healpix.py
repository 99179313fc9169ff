"""The HEALPix grid, halved: an FOD is even, and the grid holds the antipode of each of its points."""

from functools import cache

import numpy as np

NSIDE = 8  # 384 directions on the hemisphere
KERNEL_WIDTH = 0.03185  # of the graph's Gaussian weights at nside 32; it scales with the pixels' spacing
# In NESTED order, the ring (in units of nside) and the azimuth (in units of 45 degrees) of each face's south corner.
FACE_RING = np.repeat([2, 3, 4], 4)
FACE_AZIMUTH = np.array([1, 3, 5, 7, 0, 2, 4, 6, 1, 3, 5, 7])


@cache
def grid(nside: int = NSIDE) -> np.ndarray:
    """(12 nside^2, 3) pixel centres in NESTED order. Computed here, as importing healpy takes a second."""
    face, pixel = np.divmod(np.arange(12 * nside**2), nside**2)
    bits = np.arange(nside.bit_length())
    across, down = (((pixel[:, None] >> (2 * bits + shift) & 1) << bits).sum(1) for shift in (0, 1))
    ring = FACE_RING[face] * nside - across - down - 1
    quarter = np.minimum(np.minimum(ring, 4 * nside - ring), nside)  # pixels in a quarter of the ring
    polar = np.sign(2 * nside - ring) * (1 - quarter**2 / (3 * nside**2))
    z = np.where(quarter < nside, polar, (2 * nside - ring) * 2 / (3 * nside))
    azimuth = np.pi / 4 * (FACE_AZIMUTH[face] + (across - down) / quarter)
    radius = np.sqrt(1 - z**2)
    points = np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), z], -1)
    points.flags.writeable = False
    return points


def hemisphere(nside: int = NSIDE) -> np.ndarray:
    """(6 nside^2, 3): the first six faces, which hold one point of each antipodal pair and pool among themselves."""
    return grid(nside)[: 6 * nside**2]


def laplacian(nside: int, neighbours: int = 20) -> np.ndarray:
    """DeepSphere's graph Laplacian of the whole grid, with its spectrum scaled into [-1, 1]."""
    points = grid(nside)
    chord = np.sqrt(np.maximum(2 - 2 * points @ points.T, 0))
    np.fill_diagonal(chord, np.inf)
    # Ties are all kept, so that the graph has the grid's symmetries.
    reach = np.sort(chord, 1)[:, min(neighbours, len(points) - 1) - 1, None] + 1e-9
    width = KERNEL_WIDTH * 32 / nside
    weights = np.where((chord <= reach) | (chord <= reach.T), 0.5 ** ((chord / width) ** 2), 0)
    combinatorial = np.diag(weights.sum(1)) - weights
    return 2 * combinatorial / (1.01 * np.linalg.eigvalsh(combinatorial)[-1]) - np.eye(len(points))


def fold(operator: np.ndarray, nside: int) -> np.ndarray:
    """An operator on the whole grid, as it acts on the hemisphere's values of an even function."""
    half = hemisphere(nside)
    folded = np.abs(grid(nside) @ half.T).argmax(1)
    return operator[: len(half)] @ np.eye(len(half))[folded]
