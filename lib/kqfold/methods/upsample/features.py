"""What the methods that give no signal read of a short scan. Each is (V, C), and draws on nothing but that scan."""

import numpy as np

from kqfold.data.scan import Scan
from kqfold.methods.upsample.classical import interpolate, interpolation_matrix
from kqfold.physics.csd import msmt_csd
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.physics.responses import estimate_responses
from kqfold.sphere import sh
from kqfold.sphere.spread import spread_directions

FIXED_DIRECTIONS = 36
MAX_ATTENUATION = 1.5  # only noise lifts a signal above b=0
MAX_COEFFICIENT = 10 * FULL_VOXEL  # from six directions, CSD diverges in the odd voxel


def own_fods(scan: Scan) -> np.ndarray:
    """The FODs of two-tissue CSD, under the scan's own responses."""
    fods = msmt_csd(scan.signal, scan.gradients, estimate_responses(scan))[:, : sh.COEFFICIENTS]
    return fods.clip(-MAX_COEFFICIENT, MAX_COEFFICIENT)


def attenuations(scan: Scan) -> np.ndarray:
    """The signal over b=0, carried to fixed directions so that one network serves any gradient table."""
    table = scan.gradients
    matrix = interpolation_matrix(table.directions[~table.b0], spread_directions(FIXED_DIRECTIONS))
    b0 = scan.signal[:, table.b0].mean(axis=1, keepdims=True)
    return (interpolate(matrix, scan.signal[:, ~table.b0].T).T / np.maximum(b0, 1e-12)).clip(max=MAX_ATTENUATION)


FEATURES = {"fods": own_fods, "noddi": attenuations}
