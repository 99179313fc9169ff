"""Tissue as a mixture of a few compartments, whose signal under any gradient table is one matrix product.

A voxel is a row of SOURCES numbers, in units of b=0 signal: the SH series of its sticks and of its zeppelins, each
scaled so that the first coefficient is the amount, and then the amount of each ball. Diffusivities are in um^2/ms.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial import legendre

from kqfold.data.gradients import Gradients
from kqfold.physics.responses import Responses
from kqfold.sphere import sh

STICKS, ZEPPELINS = slice(0, sh.COEFFICIENTS), slice(sh.COEFFICIENTS, 2 * sh.COEFFICIENTS)
SOMA, FLUID, LESION, OEDEMA, GLIA = range(2 * sh.COEFFICIENTS, 2 * sh.COEFFICIENTS + 5)
SOURCES = GLIA + 1
EVEN = np.arange(0, sh.LMAX + 1, 2)
_NODES, _WEIGHTS = legendre.leggauss(24)
_PROJECT = legendre.legvander(_NODES, sh.LMAX)[:, ::2] * _WEIGHTS[:, None] / 2


@dataclass(frozen=True)
class Compartments:
    """The diffusivities and shares of one subject's tissue. The defaults are those of a healthy adult."""

    stick: float = 2.2  # along axons and neurites
    along: float = 1.7  # the zeppelin's, which is the space between axons
    across: float = 0.6
    soma: float = 1.0  # this and the next three are the balls'
    fluid: float = 3.0
    lesion: float = 1.3
    oedema: float = 2.0
    axons: float = 0.6  # the sticks' share of the purest white matter's fibres
    dispersion: float = 0.03  # of the same: a series' degree l is damped by exp(-l (l + 1) dispersion)
    neurites: float = 0.28  # the sticks' share of grey matter
    glia: float = 0.6  # the diffusivity of white matter's cell bodies, a further ball
    glia_share: float = 0.0  # of the purest white matter

    @classmethod
    def draw(cls, random: np.random.Generator) -> Self:
        """Random tissue, from ranges wider than those reported in vivo."""
        common = random.lognormal(0, 0.08)  # what all of the tissue's diffusivities share, as with age or temperature
        return cls(
            stick=common * random.uniform(1.8, 2.8),
            along=common * random.uniform(1.3, 2.2),
            across=common * random.uniform(0.3, 0.72),
            soma=common * random.uniform(0.83, 1.25),
            fluid=random.uniform(2.7, 3.4),
            lesion=random.uniform(0.75, 1.9) if random.random() < 0.93 else random.uniform(0.45, 0.75),
            oedema=random.uniform(1.5, 3.0),
            axons=random.uniform(0.45, 0.75),
            dispersion=random.uniform(0.005, 0.033),
            neurites=random.uniform(0.16, 0.37),
            glia=common * random.uniform(0.3, 1.0),
            glia_share=0.35 * random.random() ** 4,
        )

    def as_selected(self, random: np.random.Generator) -> Self:
        """The tissue of the voxels that responses are estimated from, which is not quite that of the rest.

        White matter's come from the most coherent tracts, whose large axons let water diffuse faster.
        """
        faster = random.lognormal(0.06, 0.06)
        return replace(
            self,
            stick=self.stick * faster,
            along=self.along * faster,
            across=self.across * faster * random.lognormal(0, 0.06),
            soma=self.soma * random.lognormal(0, 0.06),
            fluid=self.fluid * random.lognormal(0, 0.06),
            glia_share=self.glia_share * random.uniform(0.4, 1),
        )

    def _kernels(self, bvals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What sticks (N, 5) and zeppelins (N, 5) pass of each degree, and the balls' signal (N, 5)."""
        b = np.asarray(bvals)[:, None] / 1000
        sticks = np.exp(-b * self.stick * _NODES**2) @ _PROJECT
        zeppelins = np.exp(-b * (self.across + (self.along - self.across) * _NODES**2)) @ _PROJECT
        return sticks, zeppelins, np.exp(-b * [self.soma, self.fluid, self.lesion, self.oedema, self.glia])

    def matrix(self, gradients: Gradients) -> np.ndarray:
        """(SOURCES, N): a voxel's row times this is its signal."""
        sticks, zeppelins, balls = self._kernels(gradients.bvals)
        harmonics, degree = np.sqrt(4 * np.pi) * sh.basis(gradients.directions), sh.degrees() // 2
        return np.hstack([sticks[:, degree] * harmonics, zeppelins[:, degree] * harmonics, balls]).T.astype("f4")

    def responses(self, shells: np.ndarray) -> Responses:
        """The signal of each pure tissue, all of them 1 at b=0."""
        sticks, zeppelins, balls = self._kernels(shells)
        fibre = (self.axons * sticks + (1 - self.axons) * zeppelins) * damping(self.dispersion)
        fibre = (1 - self.glia_share) * fibre + self.glia_share * np.outer(balls[:, -1], EVEN == 0)
        grey = self.neurites * sticks[:, 0] + (1 - self.neurites) * balls[:, 0]
        unit = np.sqrt(4 * np.pi)
        return Responses(shells, unit * np.sqrt(2 * EVEN + 1) * fibre, unit * grey, unit * balls[:, 1])


def damping(dispersion: float | np.ndarray) -> np.ndarray:
    """(..., 5) what is left of each even degree once fibres have spread by diffusion on the sphere."""
    return np.exp(-np.multiply.outer(dispersion, EVEN * (EVEN + 1)))


def fibre_series(directions: np.ndarray, dispersion: float | np.ndarray) -> np.ndarray:
    """(V, 45) series of unit amounts of fibre along (V, 3) directions."""
    return np.sqrt(4 * np.pi) * sh.basis(directions) * damping(dispersion)[..., sh.degrees() // 2]
