"""Diffusion signal from tissue compartments. Diffusivities are in um^2/ms.

Each fibre population is sticks (axons) and a zeppelin (the space between them) under Watson dispersion. Every bundle
has its own parameters, and they drift across the brain, so no single response function describes the white matter.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from kqfold.data.gradients import Gradients
from kqfold.physics.simulator.anatomy import NAMES, POPULATIONS, Anatomy
from kqfold.physics.simulator.waves import Waves

FREE_WATER = 3.0
TABLE = 512  # steps of |cos| at which a population's signal is tabulated
DEGREE = 32
CHUNK = 4096


@dataclass(frozen=True, eq=False)
class Microstructure:
    axons: np.ndarray  # (V, POPULATIONS) the sticks' share of each population
    stick: np.ndarray  # (bundles,) diffusivity along the axons
    zeppelin: np.ndarray  # (bundles, 2) diffusivity between them: along and across
    concentration: np.ndarray  # (bundles,) Watson's kappa
    neurites: np.ndarray  # (V,) grey matter's share of sticks, which point every way
    soma: float  # diffusivity of the rest of grey matter
    brightness: np.ndarray  # (3,) b=0 signal of white matter, grey matter and CSF


def draw_microstructure(
    anatomy: Anatomy, random: np.random.Generator | None, axon_loss: Mapping[str, float] | None = None
) -> Microstructure:
    """A subject's tissue, or with no generator the average. `axon_loss` is the share that named bundles have lost."""

    def vary(mean: float, subject: float, bundle: float = 0.0, size: int = len(NAMES)) -> np.ndarray:
        if random is None:
            return np.full(size, mean)
        return mean * random.lognormal(0, subject) * random.lognormal(0, bundle, size)

    drift = np.zeros((len(anatomy.points), 2), "f4") if random is None else Waves(random, 40, 2)(anatomy.points)
    unnamed = np.arange(len(NAMES)) >= NAMES.index("radial")
    axons = vary(0.52, 0.03, 0.05) * np.where(unnamed, 0.85, 1)
    for name, loss in (axon_loss or {}).items():
        axons[NAMES.index(name)] *= 1 - loss
    return Microstructure(
        axons=np.clip(axons[anatomy.bundles] * (1 + 0.05 * drift[:, :1]), 0, 0.9).astype("f4"),
        stick=vary(2.1, 0.03, 0.04),
        zeppelin=np.stack([vary(1.7, 0.03, 0.05), vary(0.7, 0.04, 0.06)], 1),
        concentration=vary(11, 0.1, 0.3) * np.where(unnamed, 0.6, 1),
        neurites=(vary(0.27, 0.06, size=1) * (1 + 0.12 * drift[:, 1])).astype("f4"),
        soma=float(vary(0.98, 0.04, size=1)[0]),
        brightness=np.concatenate([[1], vary(1.4, 0.05, size=1), vary(2.9, 0.1, size=1)]),
    )


def dispersed(bvals: np.ndarray, along: np.ndarray, across: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    """(bundles, b, TABLE) signal of Watson-dispersed zeppelins, against |cos| from the gradient to their mean axis.

    Both factors of the spherical convolution are axially symmetric, so their Legendre coefficients multiply.
    """
    nodes, weights = legendre.leggauss(2 * DEGREE)
    project = legendre.legvander(nodes, DEGREE) * weights[:, None]
    watson = np.exp(concentration[:, None] * (nodes**2 - 1)) @ project
    diffusivity = across[:, None] + (along - across)[:, None] * nodes**2
    kernel = np.exp(-bvals[:, None] / 1000 * diffusivity[:, None]) @ project
    series = kernel * (watson / watson[:, :1])[:, None] * (np.arange(DEGREE + 1) + 0.5)
    return (series @ legendre.legvander(np.linspace(0, 1, TABLE), DEGREE).T).astype("f4")


def diffusion_signal(anatomy: Anatomy, tissue: Microstructure, gradients: Gradients) -> np.ndarray:
    """(V, N) noise-free signal, pure white matter giving 1 at b=0."""
    bvals, level = np.unique(gradients.bvals, return_inverse=True)
    sticks = dispersed(bvals, tissue.stick, 0 * tissue.stick, tissue.concentration).ravel()
    zeppelins = dispersed(bvals, tissue.zeppelin[:, 0], tissue.zeppelin[:, 1], tissue.concentration).ravel()
    neurites = dispersed(gradients.bvals, np.array([1.7]), np.zeros(1), np.zeros(1))[0, :, 0]
    isotropic = np.stack([neurites, *np.exp(-np.outer([tissue.soma, FREE_WATER], gradients.bvals / 1000))])
    _, grey, fluid = (anatomy.tissues * tissue.brightness).T
    signal = np.stack([grey * tissue.neurites, grey * (1 - tissue.neurites), fluid], 1).astype("f4") @ isotropic.astype(
        "f4"
    )

    scaled = (gradients.directions.T * (TABLE - 1)).astype("f4")
    for population in range(POPULATIONS):
        present = np.flatnonzero(anatomy.fractions[:, population] > 0)
        for voxels in np.array_split(present, len(present) // CHUNK + 1):
            entry = np.rint(np.abs(anatomy.directions[voxels, population] @ scaled)).astype(np.intp)
            entry += level * TABLE
            entry += anatomy.bundles[voxels, population, None].astype(np.intp) * len(bvals) * TABLE
            fraction, axons = anatomy.fractions[voxels, population, None], tissue.axons[voxels, population, None]
            signal[voxels] += fraction * axons * sticks.take(entry) + fraction * (1 - axons) * zeppelins.take(entry)
    return signal
