"""Random protocols, and what a scanner and the estimation of responses do to the signal.

Signals are in units of white matter's at b=0.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from numpy.polynomial import legendre
from scipy import ndimage

from kqfold.data.gradients import Gradients
from kqfold.physics.responses import Responses
from kqfold.physics.simulator.blocks import Random, log_uniform
from kqfold.physics.simulator.compartments import EVEN
from kqfold.sphere.spread import spread_directions, spread_subset

TABLES = (6, 12, 15, 20, 30, 32, 45, 64, 90, 128, 200, 310)  # directions of the tables that shells are cut from
MAX_SHELLS = 4
SINGLE_SHELL = 0.66  # the share of protocols. Most clinical scans have one shell, and it leaves the most to learn
even_directions = cache(spread_directions)
_COSINES, _WEIGHTS = legendre.leggauss(16)
_ZONAL = legendre.legvander(_COSINES, EVEN[-1])[:, ::2] * np.sqrt((2 * EVEN + 1) / (4 * np.pi))


def draw_shells(random: Random) -> np.ndarray:
    """The two to four rising b-values of a long multi-shell scan."""
    low = random.normal(1000, 70) if random.random() < 0.55 else random.uniform(650, 1500)
    high = random.uniform(max(1800, low + 600), 3300)
    extras = np.array([random.uniform(250, low - 250), random.uniform(low + 250, high - 250)])
    return np.sort([low, high, *extras[random.random(2) < [0.25, 0.35]]])


def draw_protocol(random: Random, shells: np.ndarray) -> Gradients:
    """6 to 300 directions, on one shell of any b-value or on several of `shells`.

    Short scans near b=1000 are the commonest, as in the clinic.
    """
    if random.random() < SINGLE_SHELL:
        shells = np.array([random.normal(1000, 70) if random.random() < 0.55 else random.uniform(600, 3200)])
        count = log_uniform(random, 5, 45) if random.random() < 0.87 else log_uniform(random, 45, 300)
        counts = np.array([max(count, 6)])
    else:
        shells = np.sort(random.choice(shells, random.integers(2, len(shells) + 1), replace=False))
        count = log_uniform(random, 12, 70) if random.random() < 0.6 else log_uniform(random, 70, 320)
        counts = np.maximum(count * random.dirichlet(np.linspace(4, 7, len(shells))), 3)
    whole = [round(count) for count in counts]
    b0 = 1 if random.random() < 0.55 else 1 + int(random.integers(2 + sum(whole) // 7))
    directions = [np.zeros((b0, 3)), *(_draw_directions(count, random) for count in whole)]
    return Gradients.of(np.repeat([0, *shells], [b0, *whole]), np.concatenate(directions))


def even_protocol(shells: np.ndarray, directions: int) -> Gradients:
    """So many even directions on each shell, and one b=0 for every ten."""
    b0, table = -(-directions * len(shells) // 10), even_directions(directions)
    bvals = np.r_[np.zeros(b0), np.repeat(shells, directions)]
    return Gradients.of(bvals, np.r_[np.zeros((b0, 3)), np.tile(table, (len(shells), 1))])


def _draw_directions(count: int, random: Random) -> np.ndarray:
    """An even table, a well-spread part of a longer one, or now and then what is left of an interrupted scan."""
    table = even_directions(int(random.choice([size for size in TABLES if size >= count][:4])))
    if count > 11 and random.random() < 0.1:
        chosen = random.permutation(len(table))[:count]
    else:
        chosen = spread_subset(table, count, int(random.integers(len(table))))
    return table[chosen] @ np.linalg.qr(random.normal(size=(3, 3)))[0]


@dataclass(frozen=True)
class Noise:
    sigma: float  # of each channel
    floor: float  # further channels in the magnitude: 0 after some denoising, 1 if Rician, more in a sum of squares

    @classmethod
    def draw(cls, random: Random) -> Self:
        snr = log_uniform(random, 15, 70) if random.random() < 0.8 else log_uniform(random, 6, 130)
        return cls(1 / snr, float(random.choice([0, 1, 3], p=[0.15, 0.75, 0.1])))

    def mean_magnitude(self, signal: np.ndarray) -> np.ndarray:
        """To second order in sigma."""
        return np.sqrt(signal**2 + self.floor * self.sigma**2)


def acquire(signal: np.ndarray, gradients: Gradients, noise: Noise, random: Random) -> np.ndarray:
    """Magnitude images of a noise-free (slices, rows, columns, N) signal."""
    count = len(gradients)
    # Motion and eddy currents move each volume a little within the slice, and the gain drifts.
    moves = random.normal(0, log_uniform(random, 0.007, 0.12), (2, count)).astype("f4")
    signal = signal + moves[0] * np.gradient(signal, axis=1) + moves[1] * np.gradient(signal, axis=2)
    signal *= random.lognormal(0, log_uniform(random, 0.002, 0.02), (len(signal), 1, 1, count)).astype("f4")
    # Pulsation makes bright fluid flicker at b=0.
    bright = (signal[..., gradients.b0] - 1).clip(0)
    signal[..., gradients.b0] += random.uniform(0, 0.05) * bright * random.standard_normal(bright.shape, "f4")

    channels = random.standard_normal((2, *signal.shape), "f4")
    if random.random() < 0.6:  # partial Fourier, filters and interpolation make neighbours' noise alike
        for axis, side in zip((2, 3), random.uniform(0, 1, 2) ** 2 * 0.45, strict=True):
            taps = np.array([side, 1, side]) / np.sqrt(1 + 2 * side**2)
            channels = ndimage.correlate1d(channels, taps, axis, mode="wrap")
    channels *= noise.sigma
    return np.sqrt((signal + channels[0]) ** 2 + noise.floor * channels[1] ** 2)


def as_estimated(responses: Responses, noise: Noise, directions: int, random: Random) -> Responses:
    """Responses that are 1 at b=0, as a scan with this noise and so many directions might estimate them.

    They hold the noise floor, and err the more the fewer the directions. A single shell gives no GM.
    """
    assert responses.gm is not None
    unit = responses.wm[0, 0]
    error = 0.15 + 6 / directions
    wm_decay, gm_decay, csf_decay, sharpness = random.lognormal(0, error * np.array([0.03, 0.025, 0.08, 0.05]))
    wm = responses.wm * (responses.wm[:, :1] / unit) ** (wm_decay - 1) * sharpness ** np.arange(len(EVEN))
    wm[1:] = 2 * np.pi * (noise.mean_magnitude(wm[1:] @ _ZONAL.T) * _WEIGHTS) @ _ZONAL
    gm, csf = (
        unit * noise.mean_magnitude((response / unit) ** decay)
        for response, decay in ((responses.gm, gm_decay), (responses.csf, csf_decay))
    )
    return replace(responses, wm=wm, gm=gm if len(responses.shells) > 2 else None, csf=csf)
