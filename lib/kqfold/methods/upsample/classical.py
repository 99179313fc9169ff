"""The two rows that need no training: the measured volumes alone, and regularised SH interpolation."""

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.scan import Scan
from kqfold.methods.registry import Size
from kqfold.methods.upsample.base import Upsampler
from kqfold.sphere import sh

# These, and fitting the signal's square root, were chosen for the lowest signal error on a simulated subject.
DECAY = 0.75
SMOOTHNESS = {6: 0.0003, 10: 0.0008, 20: 0.003, 30: 0.006}  # by the number of directions


def interpolation_matrix(inputs: np.ndarray, targets: np.ndarray, smoothness: float | None = None) -> np.ndarray:
    """(T, Q): fit SH to Q directions under a Laplace-Beltrami penalty, and read the fit at T others.

    The mean goes unpenalised, so each row sums to 1.
    """
    if smoothness is None:
        smoothness = float(np.interp(len(inputs), list(SMOOTHNESS), list(SMOOTHNESS.values())))
    return (sh.basis(targets) @ sh.fit(inputs, smoothness)).astype(np.float32)


def interpolate(matrix: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """(Q, ...) -> (T, ...), through the square root, which is smoother on the sphere than the signal itself."""
    return np.tensordot(matrix, np.sqrt(signal.clip(min=0)), 1).clip(min=0) ** 2


def change_shell(
    signal: np.ndarray, b0: np.ndarray, b_in: float, b_out: np.ndarray, decay: float = DECAY
) -> np.ndarray:
    """Carry a signal to another b-value along the stretched exponential b0 exp(-(bD)^decay). Arrays broadcast."""
    b0 = np.maximum(b0, 1e-12)
    # Noise can lift a signal above b=0, and the power must not amplify that.
    attenuation = (signal / b0).clip(1e-6, 1)
    return signal * attenuation ** ((b_out / b_in) ** decay - 1).astype(np.float32)


class Lowres(Upsampler):
    """Adds nothing: FODs and NODDI are fitted to the measured volumes."""

    label = "Lowres"
    gives = "nothing"


class SHInterpolation(Upsampler):
    """Each voxel on its own. SH say nothing of other shells, so those come from `change_shell`."""

    label = "SH interpolation"

    def __init__(self, size: Size, smoothness: float | None = None, decay: float = DECAY) -> None:
        super().__init__(size)
        if (smoothness is not None and smoothness <= 0) or not 0 < decay <= 1:
            raise ValueError("smoothness must be positive, and decay above 0 and at most 1")
        self.smoothness, self.decay = smoothness, decay

    def predict_shell(self, scan: Scan, targets: Gradients, region: np.ndarray) -> np.ndarray:
        signal, table = scan.within(region).signal, scan.gradients
        matrix = interpolation_matrix(table.directions[~table.b0], targets.directions, self.smoothness)
        b0 = signal[:, table.b0].mean(axis=1, keepdims=True)
        fitted = interpolate(matrix, signal[:, ~table.b0].T).T
        return change_shell(fitted, b0, table.shells[1], targets.bvals, self.decay)
