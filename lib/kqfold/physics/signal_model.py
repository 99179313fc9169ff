"""MSMT-CSD's forward model for tissues in signal units.

In signal units, a voxel of one pure tissue has its own b=0 signal as that tissue's first coefficient, whatever the
brightness of the responses.
"""

from dataclasses import replace

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.physics.csd import CSF, GM, forward_matrix
from kqfold.physics.responses import Responses
from kqfold.physics.simulator.compartments import Compartments
from kqfold.physics.typical import GREY_BRIGHTNESS
from kqfold.sphere import sh


def with_grey_matter(responses: Responses) -> Responses:
    """The responses, with a healthy adult's GM if they have none, as those of a single shell don't."""
    if responses.gm is not None:
        return responses
    typical = Compartments().responses(responses.shells).gm
    assert typical is not None
    return replace(responses, gm=GREY_BRIGHTNESS * responses.wm[0, 0] * typical / typical[0])


def signal_model(gradients: Gradients, responses: Responses) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 47) forward matrix of tissues in signal units, and the (47,) size of the responses' units in those.

    So `matrix * units` is the forward matrix in the responses' own units, with a column for GM in any case.
    """
    matrix = forward_matrix(gradients, with_grey_matter(responses.for_shells(gradients.shells)))
    at_b0 = matrix[gradients.b0.argmax()]
    units = np.r_[np.full(sh.COEFFICIENTS, at_b0[0]), at_b0[GM], at_b0[CSF]]
    return matrix / units, units.astype("f4")
