"""Random protocols, and what a scanner does to the signal."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage

from kqfold.data.gradients import Gradients
from kqfold.physics.responses import Responses
from kqfold.physics.simulator.blocks import Random, log_uniform
from kqfold.sphere.spread import spread_directions, spread_subset

TABLES = (6, 12, 15, 20, 30, 32, 45, 64, 90, 128, 200, 310)  # directions of the tables that shells are cut from
_table = cache(spread_directions)


def draw_protocol(random: Random) -> Gradients:
    """6 to 300 directions on one to four shells. Short scans near b=1000 are the commonest, as in the clinic."""
    if random.random() < 0.78:
        shells = [random.normal(1000, 70) if random.random() < 0.55 else random.uniform(600, 3200)]
        counts = [log_uniform(random, 5, 45) if random.random() < 0.85 else log_uniform(random, 45, 300)]
        counts[0] = max(counts[0], 6)
    else:
        edges = np.linspace(250, random.uniform(1800, 3400), random.choice([3, 3, 4, 4, 5]))
        shells = list(random.uniform(edges[:-1] + 100, edges[1:]))
        counts = list(np.maximum(log_uniform(random, 12, 320) * random.dirichlet(np.full(len(shells), 5)), 3))
    whole = [round(count) for count in counts]
    b0 = 1 if random.random() < 0.55 else 1 + int(random.integers(2 + sum(whole) // 7))
    directions = [np.zeros((b0, 3)), *(_draw_directions(count, random) for count in whole)]
    return Gradients.of(np.repeat([0, *shells], [b0, *whole]), np.concatenate(directions))


def _draw_directions(count: int, random: Random) -> np.ndarray:
    """An even table, a well-spread part of a longer one, or now and then what is left of an interrupted scan."""
    table = _table(int(random.choice([size for size in TABLES if size >= count][:4])))
    if count > 11 and random.random() < 0.1:
        chosen = random.permutation(len(table))[:count]
    else:
        chosen = spread_subset(table, count, int(random.integers(len(table))))
    return table[chosen] @ np.linalg.qr(random.normal(size=(3, 3)))[0]


def acquire(signal: np.ndarray, gradients: Gradients, random: Random) -> np.ndarray:
    """Magnitude images of a noise-free (slices, rows, columns, N) signal, white matter being about 1 at b=0."""
    count = len(gradients)
    # Motion and eddy currents move each volume a little within the slice, and the gain drifts.
    moves = random.normal(0, log_uniform(random, 0.01, 0.16), (2, count)).astype("f4")
    signal = signal + moves[0] * np.gradient(signal, axis=1) + moves[1] * np.gradient(signal, axis=2)
    signal *= random.lognormal(0, log_uniform(random, 0.003, 0.025), (len(signal), 1, 1, count)).astype("f4")
    # Pulsation makes bright fluid flicker at b=0.
    bright = signal[..., gradients.b0]
    signal[..., gradients.b0] += random.uniform(0, 0.05) * bright * random.standard_normal(bright.shape, "f4")

    snr = log_uniform(random, 13, 50) if random.random() < 0.8 else log_uniform(random, 6, 130)
    noise = random.standard_normal((2, *signal.shape), "f4")
    if random.random() < 0.6:  # partial Fourier, filters and interpolation make neighbours' noise alike
        for axis, side in zip((2, 3), random.uniform(0, 1, 2) ** 2 * 0.45, strict=True):
            noise = ndimage.correlate1d(noise, np.array([side, 1, side]) / np.sqrt(1 + 2 * side**2), axis, mode="wrap")
    noise /= np.float32(snr)
    # The floor is absent after some denoising, Rician with one coil, and higher in a sum of squares.
    floor = np.float32(random.choice([0, 1, 3], p=[0.15, 0.75, 0.1]))
    return np.sqrt((signal + noise[0]) ** 2 + floor * noise[1] ** 2)


def misjudged(responses: Responses, random: Random) -> Responses:
    """Responses that are 1 at b=0, as a short scan might estimate them."""
    assert responses.gm is not None
    unit = responses.wm[0, 0]
    doubt = random.uniform(0.3, 1.3)
    wm_decay, gm_decay, csf_decay, sharpness = random.lognormal(0, doubt * np.array([0.06, 0.07, 0.12, 0.1]))
    wm = responses.wm * (responses.wm[:, :1] / unit) ** (wm_decay - 1) * sharpness ** np.arange(responses.wm.shape[1])
    floor = random.uniform(0, 0.02) * unit * (responses.shells > 0)
    csf = np.hypot(unit * (responses.csf / unit) ** csf_decay, floor)
    return replace(responses, wm=wm, gm=unit * (responses.gm / unit) ** gm_decay, csf=csf)
