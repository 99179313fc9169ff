"""The everyday maps of a scan, from its tensors and tissues. Each is an array over voxels, by the name of its file."""

import numpy as np
from scipy.special import expit

from kqfold.physics.csd import CSF, GM
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.physics.tensors import fractional_anisotropy
from kqfold.sphere import sh
from kqfold.sphere.peaks import find_peaks

PEAKS = 3  # in each voxel, as sh2peaks writes by default
MM2_PER_S = 1e-3  # in a um^2/ms


def tensor_maps(tensors: np.ndarray) -> dict[str, np.ndarray]:
    """From (V, 3, 3) tensors in um^2/ms: (V,) `fa`; `md`, `ad` and `rd` in mm^2/s; and (V, 3) `colour_fa`.

    A negative eigenvalue, which only noise gives, counts as zero. Colours follow the tensors' axes.
    """
    values, vectors = np.linalg.eigh(tensors)
    values = values.clip(0) * MM2_PER_S
    fa = fractional_anisotropy(values[:, None] * np.eye(3))
    return {
        "fa": fa,
        "md": values.mean(1),
        "ad": values[:, 2],
        "rd": values[:, :2].mean(1),
        "colour_fa": fa[:, None] * np.abs(vectors[:, :, 2]),
    }


def tissue_maps(tissues: np.ndarray) -> dict[str, np.ndarray]:
    """From (V, 47) tissues: `fibre_density`, the FOD's integral, and `free_water`, CSF's share of the three tissues."""
    densities = tissues[:, [0, GM, CSF]].clip(0)
    total = densities.sum(1)
    return {
        "fibre_density": densities[:, 0] / FULL_VOXEL,
        "free_water": densities[:, 2] / np.where(total > 0, total, 1),
    }


def peak_maps(fods: np.ndarray, fibre_logits: np.ndarray | None) -> dict[str, np.ndarray]:
    """From (V, 45) FODs: (V, 3 PEAKS) `peaks`, each a direction times its amplitude, or NaN, the largest first.

    With the (V, 45) SH series of the logit that a fibre lies near each direction, (V, PEAKS) `peak_probability` too.
    """
    directions, amplitudes = find_peaks(fods, PEAKS)
    found = amplitudes > 0
    maps = {"peaks": (directions * np.where(found, amplitudes, np.nan)[..., None]).reshape(len(fods), -1)}
    if fibre_logits is None:
        return maps
    return maps | {"peak_probability": found * expit(sh.evaluate(fibre_logits, directions))}
