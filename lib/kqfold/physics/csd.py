"""Multi-shell, multi-tissue constrained spherical deconvolution (Jeurissen et al., 2014)."""

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.errors import InputError
from kqfold.physics import mrtrix
from kqfold.physics.responses import Backend, Responses
from kqfold.physics.solver.constraints import constraints
from kqfold.physics.solver.interior import solve
from kqfold.sphere import healpix, sh

GM, CSF = sh.COEFFICIENTS, sh.COEFFICIENTS + 1  # columns after the white-matter FOD
UNKNOWNS = sh.COEFFICIENTS + 2


def forward_matrix(gradients: Gradients, responses: Responses) -> np.ndarray:
    """(N, 47): the signal of each coefficient. GM's column is zero if it has no response."""
    present, row = np.unique(gradients.shell, return_inverse=True)
    responses = responses.for_shells(gradients.shells[present])
    degree = sh.degrees(responses.lmax)
    kernel = responses.wm[row][:, degree // 2] * np.sqrt(4 * np.pi / (2 * degree + 1))
    kernel[gradients.b0, 1:] = 0
    matrix = np.zeros((len(gradients), UNKNOWNS))
    matrix[:, : len(degree)] = kernel * sh.basis(gradients.directions, responses.lmax)
    matrix[:, GM] = 0 if responses.gm is None else responses.gm[row]
    matrix[:, CSF] = responses.csf[row]
    return matrix


def msmt_csd(
    signal: np.ndarray, gradients: Gradients, responses: Responses, backend: Backend = "builtin"
) -> np.ndarray:
    """Deconvolve each voxel's signal y: minimise |H c - y|^2, with GM, CSF and the FOD's amplitudes non-negative.

    H is `forward_matrix`. Two b-values can't tell three tissues apart, so GM is zero for a single-shell scan, as it is
    without a GM response.

    Args:
        signal: (V, N), in the responses' units.
        gradients: The table of the N volumes.
        responses: Each tissue's signal in each shell.
        backend: kqfold's own solver, or MRtrix3's `dwi2fod`.

    Returns:
        (V, 47) float32: the white-matter FOD's 45 SH coefficients, GM and CSF. A voxel with a sample that is not finite
            is all zero.
    """
    if signal.ndim != 2 or signal.shape[1] != len(gradients):
        raise ValueError(f"signal has shape {signal.shape}, not (voxels, {len(gradients)})")
    shells = gradients.shells[gradients.counts > 0]
    if len(shells) < 2:
        raise InputError(f"Every volume has b={shells[0]:.0f}. CSD needs b=0 and at least one weighted shell.")
    responses = responses.for_shells(shells)
    isotropic = {CSF: responses.csf}
    if responses.gm is not None and len(shells) > 2:
        isotropic = {GM: responses.gm, **isotropic}
    columns = [*range(len(sh.degrees(responses.lmax))), *isotropic]
    tissues = np.zeros((len(signal), UNKNOWNS), np.float32)
    if backend == "mrtrix":
        wm = responses.wm[:, : responses.lmax // 2 + 1]
        tissues[:, columns] = mrtrix.dwi2fod(signal, gradients, [wm, *(r[:, None] for r in isotropic.values())])
    else:
        model = forward_matrix(gradients, responses)[:, columns]
        tissues[:, columns] = solve(signal, model, constraints(responses.lmax, len(isotropic)))
    return tissues


def nonnegative(fods: np.ndarray) -> np.ndarray:
    """(V, 45) -> the nearest FODs, in the L2 sense, that are non-negative on the HEALPix grid."""
    nearest = np.array(fods, np.float32)
    invalid = ~((nearest @ sh.basis(healpix.hemisphere()).T.astype(np.float32)).min(axis=1) >= 0)
    nearest[invalid] = solve(nearest[invalid], np.eye(sh.COEFFICIENTS), constraints(sh.LMAX, 0))
    return nearest
