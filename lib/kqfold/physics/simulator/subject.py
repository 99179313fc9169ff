"""A simulated subject in the scanner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.physics.simulator.anatomy import Anatomy, draw_anatomy
from kqfold.physics.simulator.signal import diffusion_signal, draw_microstructure
from kqfold.physics.simulator.waves import Waves
from kqfold.sphere.spread import spread_directions

WHITE_MATTER_B0 = 1000.0
GAIN_SPREAD, BIAS_SPREAD = 0.2, 0.06  # standard deviations of their logarithms


@dataclass(frozen=True, eq=False)
class Subject:
    dense: np.ndarray  # (X, Y, Z, N) float32, with noise outside the brain too
    gradients: Gradients
    anatomy: Anatomy

    @property
    def scan(self) -> Scan:
        return Scan.of(self.dense, self.anatomy.mask, self.anatomy.grid, self.gradients)


def make_gradients(volumes: Mapping[int, int], seed: int = 0) -> Gradients:
    """A table from {b: volumes}, such as {0: 6, 1000: 30}, each shell evenly covered."""
    bvals = np.repeat(list(volumes), list(volumes.values()))
    return Gradients.of(bvals, np.concatenate([spread_directions(count, seed + b) for b, count in volumes.items()]))


def simulate(
    grid: Grid,
    gradients: Gradients,
    seed: int | Sequence[int] | None,
    snr: float | None = 30.0,
    axon_loss: Mapping[str, float] | None = None,
) -> Subject:
    """The subject of this seed, who is the same whatever the grid and gradients. With no seed, the template.

    `snr` is that of white matter at b=0, under Rician noise; None gives none. Subjects differ in scanner gain and
    in a smooth bias field.
    """
    random = None if seed is None else np.random.default_rng(seed)
    anatomy = draw_anatomy(grid, random)
    signal = diffusion_signal(anatomy, draw_microstructure(anatomy, random, axon_loss), gradients)
    gain = WHITE_MATTER_B0
    if random is not None:
        gain *= random.lognormal(0, GAIN_SPREAD)
        signal *= np.exp(BIAS_SPREAD * Waves(random, 350)(anatomy.points))
    dense = np.zeros((*grid.shape, len(gradients)), "f4")
    dense[anatomy.mask] = np.multiply(signal, gain, out=signal)
    if snr is not None:
        noise = random or np.random.default_rng(0)
        for plane in dense:
            real, imaginary = noise.standard_normal((2, *plane.shape), "f4") * np.float32(gain / snr)
            np.sqrt((plane + real) ** 2 + imaginary**2, out=plane)
    return Subject(dense, gradients, anatomy)
