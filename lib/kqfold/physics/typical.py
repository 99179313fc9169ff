"""Responses that depend on the b-values alone, so that no scan's densities depend on who else is in its cohort."""

import numpy as np

from kqfold.errors import InputError
from kqfold.physics.responses import Responses
from kqfold.physics.simulator.compartments import Compartments

# At b=0, against white matter: the usual T2 weighting at 3 T and an echo time of 70 to 100 ms.
GREY_BRIGHTNESS, FLUID_BRIGHTNESS = 1.4, 3.0
# Adults' white matter decays within about a tenth of the model's rate. A newborn's decays nearly twice as fast, and
# fixed tissue's under half as fast.
MAX_DECAY_RATIO = 1.4


def typical_responses(shells: np.ndarray) -> Responses:
    """Those of a healthy adult, with white matter 1 at b=0. As in a scan's own, a single shell has no GM."""
    pure = Compartments().responses(shells)
    assert pure.gm is not None
    return Responses(
        shells, pure.wm, GREY_BRIGHTNESS * pure.gm if len(shells) > 2 else None, FLUID_BRIGHTNESS * pure.csf
    )


def typical_for(own: Responses) -> Responses:
    """The typical responses for a scan, unless its own show that they would take white matter for another tissue."""
    typical = typical_responses(own.shells)
    shell = 1 + int(np.abs(np.log(own.shells[1:] / 1000)).argmin())  # noise and restriction sway this one least
    found, usual = (np.log(each.wm[0, 0] / each.wm[shell, 0]) for each in (own, typical))
    if not usual / MAX_DECAY_RATIO <= found <= usual * MAX_DECAY_RATIO:
        raise InputError(
            f"At b={own.shells[shell]:.0f} its white matter keeps {np.exp(-found):.0%} of its signal, and an adult's "
            f"keeps {np.exp(-usual):.0%}. Check the b-values. If the brain is not an adult's in vivo, run kqfold fod "
            "on one typical scan of the cohort, and name that folder as `responses` under apply."
        )
    return typical
