"""kqnet as a method of the FOD task."""

import hashlib
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from kqfold.methods.fod.base import Estimate, FodMethod
from kqfold.methods.fod.joint import JointKQ
from kqfold.methods.fod.kqnet import limits
from kqfold.methods.fod.kqnet.inputs import Acquisition, prepare, signal_model, tissue_rotation
from kqfold.methods.fod.kqnet.network import KQNetwork
from kqfold.methods.fod.kqnet.peaks import Expectation
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import Size
from kqfold.physics.csd import GM
from kqfold.physics.normalise import intensity_field
from kqfold.training.recipe import Recipe

GUESS_BYTES = 2**30


class SliceFirst:
    """A short scan as the network takes it: the slice axis first, and directions in the frame of the axes."""

    def __init__(self, short: ShortScan, axis: int) -> None:
        self.short, self.axis = short, axis
        self.order = [axis, *(other for other in range(3) if other != axis)]
        left, _, right = np.linalg.svd(short.scan.grid.affine[:3, self.order] / short.scan.grid.voxel_size[self.order])
        self.turn = (left @ right).T  # world to these axes, less any shear
        self.mask, self.rows = np.moveaxis(short.scan.mask, axis, 0), np.moveaxis(short.rows, axis, 0)

    @cached_property
    def acquisition(self) -> Acquisition:
        short, gradients = self.short, self.short.scan.gradients
        masks = None if short.images is None else short.sampling.masks.squeeze(self.axis)
        turned = replace(gradients, directions=gradients.directions @ self.turn.T)
        return Acquisition.of(turned, short.responses, short.scan.grid.voxel_size[self.order], masks)

    @cached_property
    def convert(self) -> np.ndarray:
        """(47, 47): rows of tissues in world axes and the responses' units, times this, are in the network's."""
        return (tissue_rotation(self.turn) * self.acquisition.units).T

    def prepare(self, slices: np.ndarray, listed: np.ndarray, across: bool) -> dict[str, np.ndarray]:
        """The network's input for the listed voxels of some slices. Those beyond the scan are empty."""
        within = slices.clip(0, len(self.mask) - 1)
        mask, slices = self.mask[within] & (within == slices)[:, None, None], within
        if self.short.images is None:
            signal = self.short.scan.signal[self.rows[slices][listed]] * mask[listed][:, None]
        else:
            signal = np.moveaxis(self.short.images, self.axis, 0)[slices][listed]
        return prepare(signal, listed, mask, self.acquisition, across)


def _misfit(short: ShortScan, tissues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """H'H (45, 45) and H' times the residual (V, 45), for the FOD in signal units.

    Each shell's mean is left out of the residual: it says how much tissue there is, which the network judges better.
    Under k masks the residual is not a voxel's own, and is left to the network altogether.
    """
    gradients = short.scan.gradients
    matrix, units = signal_model(gradients, short.responses)
    fibres = matrix[:, :GM]
    if short.images is not None:
        return short.sampling.k_rate * fibres.T @ fibres, np.zeros((len(tissues), GM), "f4")
    centred = (fibres.T - gradients.shell_means(fibres.T)[:, gradients.shell]).T.astype("f4")
    return fibres.T @ fibres, short.scan.signal @ centred - tissues @ ((matrix * units).T @ centred).astype("f4")


class KQNet(FodMethod):
    """With `across`, a voxel also hears the slices on either side, which triples the cost of training in a study.

    With `warm`, the network starts from that many iterations of the classical joint reconstruction, not from a linear
    one, which leaves a short training less to learn.
    `sharpen` runs from 0, for the FODs of least error, to 1, for those with the most peaks.
    `gain` scales the FODs of a scan with 10 directions or more, and those of 6 by a fifth as much.
    """

    label = "kqnet"
    whole_slices = True
    recipes = {
        "small": Recipe(epochs=10, batch=1, learning_rate=0.004, optimiser="muon", weight_decay=0.02),
        "paper": Recipe(epochs=100, batch=2, learning_rate=0.002, optimiser="muon", weight_decay=0.02),
    }
    network: KQNetwork

    def __init__(
        self,
        size: Size,
        stages: int | None = None,
        width: int | None = None,
        message: int = 48,
        across: bool = False,
        warm: int = 0,
        sharpen: float = 1.0,
        gain: float = 1.0,
    ) -> None:
        super().__init__(size)
        usual_stages, usual_width = {"small": (4, 192), "paper": (8, 384)}[size]
        stages, width = usual_stages if stages is None else stages, usual_width if width is None else width
        if min(stages, width, message) < 1 or gain <= 0 or not 0 <= sharpen <= 1:
            raise ValueError("stages, width, message and gain must be positive, and sharpen between 0 and 1")
        self.network = KQNetwork(stages, width, message)
        self.across, self.sharpen, self.gain = bool(across), float(sharpen), float(gain)
        self.joint = JointKQ(size, iterations=warm) if warm else None
        self._guesses: dict[bytes, np.ndarray] = {}

    def check(self, short: ShortScan) -> list[str]:
        return super().check(short) if "trained_on" in self.facts else limits.check(short, self._axis(short))

    def inputs(self, short: ShortScan, patch: Patch) -> dict[str, np.ndarray]:
        view = SliceFirst(short, patch.axis)
        slices = patch.index + (np.arange(-1, 2) if self.across else np.zeros(1, int))
        inputs = self._prepare(view, slices, np.ones((len(slices), *view.mask.shape[1:]), bool))
        # What takes the study's target, normalised and in world axes, to the network's units and frame.
        gain = short.field[view.rows[patch.index]].reshape(-1, 1)
        gain = gain / inputs["scale"].reshape(len(slices), -1, 1)[len(slices) // 2]
        return inputs | {"gain": gain, "convert": view.convert}

    def expect(self, short: ShortScan) -> Expectation:
        """The network's own answer for the mask's voxels."""
        view = SliceFirst(short, self._axis(short))
        listed = view.mask if short.images is None else np.ones_like(view.mask)
        inputs = self._prepare(view, np.arange(len(listed)), listed)
        with torch.inference_mode():
            batch = self.network.place({key: array[None] for key, array in inputs.items()})
            (*_, last), doubt = self.network(batch)
        # Back from the listed voxels, slice first, to the mask's voxels in the scan's order.
        back = np.moveaxis(np.cumsum(listed).reshape(listed.shape) - 1, 0, view.axis)[short.scan.mask]
        tissues, errors = last.cpu().numpy()[back], doubt.exp().cpu().numpy()[back]
        scale, restore = inputs["scale"].reshape(-1, 1)[back], np.linalg.inv(view.convert)
        tissues, full = tissues @ restore * scale, scale / view.acquisition.units[0]
        gram, slope = _misfit(short, tissues)
        return Expectation(tissues, errors * full**2, full, gram, slope / scale, int((~short.scan.gradients.b0).sum()))

    def estimate(self, short: ShortScan) -> Estimate:
        expected = self.expect(short)
        present = np.count_nonzero(short.scan.signal, axis=1) > 0
        gain = float(np.interp(expected.directions, [5, 10], [1, self.gain]))
        tissues = np.hstack([gain * expected.fods(self.sharpen), expected.tissues[:, GM:].clip(0)]) * present[:, None]
        field = intensity_field(tissues, short.scan.mask)
        return Estimate(tissues / field[:, None], field, expected.confidence() * present)

    def predict(self, short: ShortScan) -> np.ndarray:
        return self.estimate(short).tissues

    def _prepare(self, view: SliceFirst, slices: np.ndarray, listed: np.ndarray) -> dict[str, np.ndarray]:
        inputs = view.prepare(slices, listed, self.across)
        if self.joint is None:
            return inputs
        # Training returns to the same slices again and again. Their linear estimate tells them apart.
        key = hashlib.blake2b(inputs["estimate"].tobytes()).digest()
        if (guess := self._guesses.get(key)) is None:
            guess = self.joint.solve(view.short, view.axis, slices.clip(0, len(view.mask) - 1))[listed] @ view.convert
            guess /= inputs["scale"].reshape(-1, 1)
            if sum(kept.nbytes for kept in self._guesses.values()) + guess.nbytes < GUESS_BYTES:
                self._guesses[key] = guess
        return inputs | {"guess": guess}

    def _axis(self, short: ShortScan) -> int:
        """The slice axis. Where the weights allow, it follows from the grid alone, not from how a file stores it."""
        if "trained_on" in self.facts or short.images is not None:
            return short.sampling.axis
        size, shape = short.scan.grid.voxel_size, short.scan.mask.shape
        if size.max() > 1.05 * np.median(size):
            return int(size.argmax())
        return int(np.argmin(shape)) if min(shape) < 3 else 2
