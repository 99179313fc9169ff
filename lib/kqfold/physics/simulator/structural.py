"""T1- and T2-weighted images of a simulated subject."""

from collections.abc import Sequence

import numpy as np

from kqfold.data.grid import Grid
from kqfold.physics.simulator.anatomy import draw_anatomy
from kqfold.physics.simulator.waves import Waves

# White matter, grey matter and CSF, relative to the brightest
CONTRASTS = np.array([[1.0, 0.68, 0.2], [0.3, 0.45, 1.0]])
BRIGHTEST, SNR = 1000.0, 50.0


def structural_images(grid: Grid, seed: int | Sequence[int]) -> np.ndarray:
    """(2, X, Y, Z) float32: T1w and T2w of the subject that `simulate` makes from this seed.

    They show tissue fractions under a bias field and Rician noise, and nothing of the fibres' directions.
    """
    random = np.random.default_rng(seed)
    anatomy = draw_anatomy(grid, random)
    (scanner,) = random.spawn(1)  # so that their noise has nothing in common with the diffusion scan's
    contrasts = CONTRASTS * scanner.lognormal(0, 0.04, CONTRASTS.shape)
    images = np.zeros((2, *grid.shape))
    images[:, anatomy.mask] = (anatomy.tissues @ contrasts.T * np.exp(0.04 * Waves(scanner, 350, 2)(anatomy.points))).T
    real, imaginary = scanner.normal(0, 1 / SNR, (2, *images.shape))
    return (BRIGHTEST * np.hypot(images + real, imaginary)).astype(np.float32)
