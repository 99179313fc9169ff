"""New directions from kqnet's shipped weights: the signal that its tissues predict."""

from dataclasses import replace

import numpy as np

from kqfold.data.gradients import Gradients, same_shell
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.methods.fod.kqnet.method import KQNet
from kqfold.methods.fod.kqnet.refinement import refined
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import SHIPPED, Size
from kqfold.methods.upsample.base import Upsampler
from kqfold.physics.sampling import Sampling
from kqfold.physics.signal_model import signal_model
from kqfold.physics.simulator.scanner import even_protocol
from kqfold.physics.tensors import TO_SERIES, fit_tensors, tensor_volumes
from kqfold.sphere import sh

FIT_DIRECTIONS = 30  # at which the tissues' own tensor is found
MOST_CORRECTION = 0.2  # um^2/ms in a term of the tensor's series, as much as white matter has; more is a fit to noise


class ShippedKQNet(Upsampler):
    """It uses every measured shell at once, and serves no other: the responses are known only where measured."""

    label = "kqnet, shipped weights"

    def __init__(self, size: Size) -> None:
        super().__init__(size)
        self.kqnet = KQNet.load(SHIPPED)

    def move(self, device: str) -> None:
        self.kqnet.move(device)

    def check(self, scan: Scan, targets: Gradients) -> list[str]:
        _on_measured_shells(targets, scan.gradients)
        return self.kqnet.check(self._short(scan))

    def predict(self, scan: Scan, targets: Gradients, region: np.ndarray | None = None) -> np.ndarray:
        short, measured = self._short(scan), scan.gradients
        rows = slice(None) if region is None else region[scan.mask]
        posterior = refined(self.kqnet.posterior(short), short)
        tissues, means = posterior.tissues[rows], measured.shell_means(scan.signal)[rows]

        def signal_at(table: Gradients) -> np.ndarray:
            # Three tissues can't match every voxel's decay with b, so each shell keeps the mean that was measured.
            shell = _on_measured_shells(table, measured)
            both = replace(
                measured,
                bvals=np.r_[measured.bvals, table.bvals],
                directions=np.r_[measured.directions, table.directions],
                shell=np.r_[measured.shell, shell],
            )
            matrix, units = signal_model(both, short.responses)
            fitted, wanted = np.split((matrix * units).T.astype("f4"), [len(measured)], 1)
            signal = tissues @ wanted
            signal += (means - tissues @ measured.shell_means(fitted))[:, shell]
            return signal.clip(min=0, out=signal)

        predicted, b = signal_at(targets), tensor_volumes(measured)[1]
        if posterior.tensors is not None and b and (on_shell := same_shell(targets.bvals, b)).any():
            # Nor do they match its anisotropy on every shell, so the tensor's shell gets the tensor's.
            even = even_protocol(np.array([b]), FIT_DIRECTIONS)
            excess = posterior.tensors[rows] - fit_tensors(signal_at(even), even)
            anisotropic = (excess.reshape(-1, 9) @ TO_SERIES)[:, 1:].clip(-MOST_CORRECTION, MOST_CORRECTION)
            basis = np.sqrt(4 * np.pi) * sh.basis(targets.directions[on_shell], 2)[:, 1:]
            predicted[:, on_shell] *= np.exp(anisotropic.astype("f4") @ (-b / 1000 * basis.T).astype("f4"))
        return predicted

    def _short(self, scan: Scan) -> ShortScan:
        return ShortScan(scan, Sampling.full(scan.mask.shape, len(scan.gradients)), self.kqnet.own_responses(scan))


def _on_measured_shells(targets: Gradients, measured: Gradients) -> np.ndarray:
    """(T,) the measured shell of each target."""
    wanted = targets.shells[targets.shell]
    nearest = np.abs(wanted[:, None] - measured.shells).argmin(1)
    if (other := ~same_shell(wanted, measured.shells[nearest])).any():
        raise InputError(
            f"The shipped weights add directions only to shells that were measured. The scan has {measured}, and "
            f"b={targets.bvals[other][0]:.0f} is asked for. For a new shell, give a model trained for it with --model."
        )
    return nearest
