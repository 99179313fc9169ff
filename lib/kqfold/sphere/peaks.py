"""The peaks of FODs: maxima on the HEALPix grid, refined by Newton's method.

On the sphere an even SH series of degree 8 is a homogeneous polynomial of degree 8 in x, y and z.
Its Hessian takes 28 monomials and no trigonometry, and by Euler's identity gives the gradient and
the value too.
"""

from functools import cache

import numpy as np

from kqfold import threads
from kqfold.jit import njit
from kqfold.sphere import healpix, sh

NEIGHBOURS = 4  # a seed is above this many; few, so that a shoulder on a larger lobe has one too
SAME_PEAK = np.cos(np.radians(2))
LONGEST_STEP = 0.1  # radians
CHUNK = 1024  # voxels a task
# What counts as a fibre. Smaller peaks are mostly the ringing of a series cut at degree 8.
FIBRE_SHARE = 0.2  # of the voxel's largest peak
FIBRE_AMPLITUDE = 0.05  # half of tckgen's cutoff, for FODs whose white matter integrates to about 1


def find_peaks(fods: np.ndarray, count: int = 4) -> tuple[np.ndarray, np.ndarray]:
    """(V, 45) -> unit directions (V, count, 3) and amplitudes (V, count), largest first, zero where absent.

    A peak is a local maximum of positive amplitude. An isotropic or non-finite FOD has none.
    """
    if fods.ndim != 2 or fods.shape[1] != sh.COEFFICIENTS:
        raise ValueError(f"fods has shape {fods.shape}, not (voxels, {sh.COEFFICIENTS})")
    peaks = np.zeros((len(fods), count, 4), np.float32)
    tables = _tables()

    def run(first: int) -> None:
        _search(np.array(fods[first : first + CHUNK], float, order="C"), *tables, peaks[first : first + CHUNK])

    threads.each(run, range(0, len(fods), CHUNK))
    return peaks[..., :3].copy(), peaks[..., 3].copy()


def fibre_directions(fods: np.ndarray) -> np.ndarray:
    """(V, 45) -> (V, 4, 3) unit directions of the peaks that count as fibres, and zeros after them."""
    directions, amplitudes = find_peaks(fods)
    return directions * (amplitudes > np.maximum(FIBRE_SHARE * amplitudes[:, :1], FIBRE_AMPLITUDE))[..., None]


@cache
def _tables() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The grid (384, 3), its neighbours (384, K), and SH -> amplitudes (45, 384) and -> Hessians (45, 28 x 6)."""
    grid = healpix.hemisphere()
    neighbours = np.argsort(-np.abs(grid @ grid.T), axis=1, kind="stable")[:, 1 : NEIGHBOURS + 1]
    basis = sh.basis(grid)
    powers = np.array(_powers(sh.LMAX))
    polynomial = np.linalg.lstsq((grid[:, None] ** powers).prod(axis=2), basis, rcond=None)[0]  # (monomials, SH)
    hessians = np.zeros((sh.COEFFICIENTS, len(_powers(sh.LMAX - 2)), 6))
    for entry, (i, j) in enumerate(zip(*np.triu_indices(3), strict=True)):
        for column, power in enumerate(_powers(sh.LMAX - 2)):
            raised = power + np.bincount([i, j], minlength=3)
            source = (powers == raised).all(axis=1).argmax()
            hessians[:, column, entry] = raised[i] * (raised[j] - (i == j)) * polynomial[source]
    synthesis = np.ascontiguousarray(basis.T, np.float32)
    return grid, np.ascontiguousarray(neighbours, np.uint16), synthesis, hessians.reshape(sh.COEFFICIENTS, -1)


def _powers(degree: int) -> list[tuple[int, int, int]]:
    return [(i, j, degree - i - j) for i in range(degree + 1) for j in range(degree + 1 - i)]


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _search(
    fods: np.ndarray,
    grid: np.ndarray,
    neighbours: np.ndarray,
    synthesis: np.ndarray,
    hessians: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Fill `peaks` (V, count, 4) with directions and amplitudes."""
    amplitudes, hessian = np.empty(len(grid), np.float32), np.empty(hessians.shape[1])
    for voxel in range(len(fods)):
        fod, found = fods[voxel], peaks[voxel]
        size = 0.0
        for k in range(1, len(fod)):
            size += abs(fod[k])
        if not 1e-6 * abs(fod[0]) < size < np.inf:
            continue
        amplitudes[:], hessian[:] = 0, 0
        for k in range(len(fod)):
            coefficient = fod[k] / size
            for i in range(len(amplitudes)):
                amplitudes[i] += np.float32(coefficient) * synthesis[k, i]
            for i in range(len(hessian)):
                hessian[i] += coefficient * hessians[k, i]
        for seed in range(len(grid)):
            highest = amplitudes[neighbours[seed, 0]]
            for k in range(1, NEIGHBOURS):
                highest = max(highest, amplitudes[neighbours[seed, k]])
            if amplitudes[seed] >= highest:
                x, y, z, value = _climb(hessian, grid[seed, 0], grid[seed, 1], grid[seed, 2])
                _insert(found, x, y, z, value * size)


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _climb(hessian: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float, float]:
    """The maximum above a direction, and its amplitude; zero if the climb reaches none."""
    for _ in range(30):
        xx = xy = xz = yy = yz = zz = 0.0
        at, x_power, z2 = 0, 1.0, z * z
        z_powers = (1.0, z, z2, z2 * z, z2 * z2, z2 * z2 * z, z2 * z2 * z2)
        for i in range(7):
            xy_power = x_power
            for j in range(7 - i):
                term = xy_power * z_powers[6 - i - j]
                xx, xy, xz = xx + term * hessian[at], xy + term * hessian[at + 1], xz + term * hessian[at + 2]
                yy, yz, zz = yy + term * hessian[at + 3], yz + term * hessian[at + 4], zz + term * hessian[at + 5]
                at, xy_power = at + 6, xy_power * y
            x_power *= x
        # Tangent axes a and b, and the Hessian's products with them.
        if z < 0:
            x, y, z = -x, -y, -z
        ax, ay, az = 1 - x * x / (1 + z), -x * y / (1 + z), -x
        bx, by, bz = ay, 1 - y * y / (1 + z), -y
        px, py, pz = xx * ax + xy * ay + xz * az, xy * ax + yy * ay + yz * az, xz * ax + yz * ay + zz * az
        qx, qy, qz = xx * bx + xy * by + xz * bz, xy * bx + yy * by + yz * bz, xz * bx + yz * by + zz * bz
        value = (xx * x * x + yy * y * y + zz * z * z + 2 * (xy * x * y + xz * x * z + yz * y * z)) / 56
        slope_a, slope_b = (px * x + py * y + pz * z) / 7, (qx * x + qy * y + qz * z) / 7
        # Minus the Hessian on the sphere, shifted until it is positive definite and the step is short.
        aa, bb = 8 * value - (px * ax + py * ay + pz * az), 8 * value - (qx * bx + qy * by + qz * bz)
        ab = -(px * bx + py * by + pz * bz)
        least = (aa + bb) / 2 - np.sqrt((aa - bb) ** 2 / 4 + ab * ab)
        shift = max(0.0, -least) + np.sqrt(slope_a**2 + slope_b**2) / LONGEST_STEP + 1e-9
        aa, bb = aa + shift, bb + shift
        determinant = aa * bb - ab * ab
        u, v = (bb * slope_a - ab * slope_b) / determinant, (aa * slope_b - ab * slope_a) / determinant
        scale = 1 / np.sqrt(1 + u * u + v * v)
        x, y, z = (x + u * ax + v * bx) * scale, (y + u * ay + v * by) * scale, (z + u * az + v * bz) * scale
        if u * u + v * v < 1e-7:
            return x, y, z, value + (u * slope_a + v * slope_b) / 2 if least > -1e-6 else 0.0
    return x, y, z, 0.0


@njit(cache=True)
def _insert(found: np.ndarray, x: float, y: float, z: float, amplitude: float) -> None:
    """Put a peak in its place among `found` (count, 4), unless it is there already or too small."""
    for k in range(len(found)):
        if abs(found[k, 0] * x + found[k, 1] * y + found[k, 2] * z) > SAME_PEAK:
            return
    for k in range(len(found)):
        if amplitude > found[k, 3]:
            displaced = found[k, 0], found[k, 1], found[k, 2], found[k, 3]
            found[k, 0], found[k, 1], found[k, 2], found[k, 3] = x, y, z, amplitude
            x, y, z, amplitude = displaced
