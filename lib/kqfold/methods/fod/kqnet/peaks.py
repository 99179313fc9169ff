"""From the network's average over the FODs that a scan allows, to an FOD with peaks, and how far to trust it.

FODs (V, 45) and their expected squared errors in each degree (V, 5) are in units of a voxel full of white matter.
"""

import numpy as np

from kqfold.sphere import sh

DEGREE = sh.degrees() // 2
EMPTY = 0.5  # the energy against which an error is judged where there are no fibres


def sharpened(fods: np.ndarray, errors: np.ndarray, share: float) -> np.ndarray:
    power = fods**2 @ np.eye(5, dtype="f4")[DEGREE]
    gain = (1 + errors / (power + 1e-3)) ** (share / 2)
    gain[:, 0] = 1
    return fods * gain[:, DEGREE]


def confidence(fods: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(V,) from 0 to 1: one less the expected squared error's share of the true FOD's energy."""
    energy = (fods**2).sum(1) + EMPTY
    return energy / (energy + errors.sum(1))
