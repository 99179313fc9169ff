"""NODDI by AMICO (Daducci et al. 2015), which is the optional extra `noddi`: its licence is non-commercial."""

import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from kqfold import threads
from kqfold.data.gradients import Gradients

MAPS = ("NDI", "ODI", "FWF")  # neurite density, orientation dispersion, free water
_LMAX, _DIRECTIONS = 12, 500  # AMICO's defaults
_CHUNK = 50_000  # voxels. AMICO holds several copies of them, in float64.


def fit_noddi(signal: np.ndarray, gradients: Gradients) -> np.ndarray:
    """(V, N) -> (V, 3) float32, as in MAPS."""
    # AMICO makes a shell of every distinct b-value.
    scheme = np.column_stack([gradients.directions, gradients.shells[gradients.shell].round()])
    fit, folder = _prepared(tuple(map(tuple, scheme)))
    fit.set_config("nthreads", threads.available())
    columns, maps = [fit.model.maps_name.index(name) for name in MAPS], []
    for chunk in np.array_split(signal, len(signal) // _CHUNK + 1):
        _load(fit, folder.name, chunk)
        fit.fit()
        maps.append(fit.RESULTS["MAPs"][:, 0, 0, columns])
    return np.concatenate(maps)


@lru_cache(maxsize=2)
def _prepared(scheme: tuple[tuple[float, ...], ...]) -> tuple[Any, tempfile.TemporaryDirectory[str]]:
    """AMICO with its kernels for one table, which take as long as 20,000 voxels do, and the folder that it reads.

    It caches its rotation matrices in DIPY's folder.
    """
    import amico

    amico.util.set_verbose(0)
    # amico.setup() would compute these for all its 22 grids of directions.
    amico.lut.precompute_rotation_matrices(_LMAX, _DIRECTIONS)
    folder = tempfile.TemporaryDirectory(prefix="kqfold-")
    np.savetxt(Path(folder.name, "scheme"), scheme)
    fit = amico.Evaluation(folder.name)
    _load(fit, folder.name, np.ones((2, len(scheme)), np.float32))
    fit.set_model("NODDI")
    fit.generate_kernels(lmax=_LMAX, ndirs=_DIRECTIONS)
    fit.load_kernels()
    return fit, folder


def _load(fit: Any, folder: str, signal: np.ndarray) -> None:
    """AMICO reads files only. It may still have the last one mapped, so that is unlinked and not overwritten."""
    image = Path(folder, "dwi.nii")
    image.unlink(missing_ok=True)
    nib.save(nib.Nifti2Image(signal[:, None, None], np.eye(4)), image)
    fit.load_data(image.name, "scheme")
