"""Single-shell three-tissue CSD (Dhollander and Connelly 2016) by cs-dmri, which is the optional extra `ss3t`."""

import numpy as np

from kqfold import threads
from kqfold.data.gradients import Gradients
from kqfold.physics.responses import Responses


def ss3t_csd(signal: np.ndarray, gradients: Gradients, responses: Responses) -> np.ndarray:
    """(V, N) of b=0 and one shell -> (V, 47), as `msmt_csd` gives. The responses must include grey matter's."""
    import cs_dmri

    matched = responses.for_shells(gradients.shells)
    if matched.gm is None or len(gradients.shells) != 2:
        raise ValueError("SS3T-CSD takes one shell, and responses for three tissues")
    tissues = cs_dmri.ResponseSet(
        cs_dmri.TissueResponse(matched.wm[:, :5], 8),
        cs_dmri.TissueResponse(matched.gm[:, None], 0),
        cs_dmri.TissueResponse(matched.csf[:, None], 0),
    )
    # "image" takes the directions as they are, and ours are in world axes already.
    model = cs_dmri.SS3TModel(cs_dmri.GradientTable(gradients.bvals, gradients.directions), tissues, bvec_frame="image")
    fit = model.fit(signal[:, None, None], np.ones((len(signal), 1, 1), bool), n_threads=threads.available())
    return np.column_stack([tissue.reshape(len(signal), -1) for tissue in (fit.wm, fit.gm, fit.csf)]).astype(np.float32)
