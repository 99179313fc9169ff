"""NODDI by AMICO (Daducci et al. 2015), which is the optional extra `noddi`: its licence is non-commercial."""

import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from kqfold import threads
from kqfold.data.gradients import Gradients

MAPS = ("NDI", "ODI", "FWF")  # neurite density, orientation dispersion, free water
ODI = MAPS.index("ODI")
_LMAX, _DIRECTIONS = 12, 500  # AMICO's defaults


def fit_noddi(signal: np.ndarray, gradients: Gradients) -> np.ndarray:
    """(V, N) -> (V, 3), as in MAPS. AMICO reads files only, and caches its rotation matrices in DIPY's folder."""
    import amico

    amico.util.set_verbose(0)
    # amico.setup() would compute these for all its 22 grids of directions.
    amico.lut.precompute_rotation_matrices(_LMAX, _DIRECTIONS)
    with tempfile.TemporaryDirectory(prefix="kqfold-") as folder:
        nib.save(nib.Nifti2Image(signal[:, None, None], np.eye(4)), Path(folder, "dwi.nii"))
        # AMICO makes a shell of every distinct b-value.
        np.savetxt(
            Path(folder, "scheme"), np.column_stack([gradients.directions, gradients.shells[gradients.shell].round()])
        )
        fit = amico.Evaluation(folder)
        fit.set_config("nthreads", threads.available())
        fit.load_data("dwi.nii", "scheme")
        fit.set_model("NODDI")
        fit.generate_kernels(lmax=_LMAX, ndirs=_DIRECTIONS)
        fit.load_kernels()
        fit.fit()
    return np.asarray(fit.RESULTS["MAPs"][:, 0, 0, [fit.model.maps_name.index(name) for name in MAPS]])
