"""kqnet as a method of the FOD task."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from kqfold.methods.fod.base import Estimate, FodMethod
from kqfold.methods.fod.kqnet import limits
from kqfold.methods.fod.kqnet.inputs import Acquisition, prepare, tissue_rotation
from kqfold.methods.fod.kqnet.network import KQNetwork
from kqfold.methods.fod.kqnet.peaks import confidence, sharpened
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import Size
from kqfold.physics.csd import GM, nonnegative
from kqfold.physics.normalise import intensity_field
from kqfold.training.recipe import Recipe


class SliceFirst:
    """A short scan as the network takes it: the slice axis first, and directions in the frame of the axes."""

    def __init__(self, short: ShortScan, axis: int) -> None:
        self.short, self.axis = short, axis
        self.order = [axis, *(other for other in range(3) if other != axis)]
        left, _, right = np.linalg.svd(short.scan.grid.affine[:3, self.order] / short.scan.grid.voxel_size[self.order])
        self.turn = (left @ right).T  # world to these axes, less any shear
        self.mask = np.moveaxis(short.scan.mask, axis, 0)

    @cached_property
    def rows(self) -> np.ndarray:
        """(slices, rows, columns) each mask voxel's row in the scan's signal."""
        return np.moveaxis(self.short.scan.unmask(np.arange(len(self.short.scan.signal))), self.axis, 0)

    @cached_property
    def acquisition(self) -> Acquisition:
        short, gradients = self.short, self.short.scan.gradients
        masks = None if short.images is None else short.sampling.masks.squeeze(self.axis)
        turned = replace(gradients, directions=gradients.directions @ self.turn.T)
        return Acquisition.of(turned, short.responses, short.scan.grid.voxel_size[self.order], masks)

    def prepare(self, slices: np.ndarray, listed: np.ndarray, across: bool) -> dict[str, np.ndarray]:
        """The network's input for the listed voxels of some slices."""
        mask = self.mask[slices]
        if self.short.images is None:
            signal = self.short.scan.signal[self.rows[slices][listed]] * mask[listed][:, None]
        else:
            signal = np.moveaxis(self.short.images, self.axis, 0)[slices][listed]
        return prepare(signal, listed, mask, self.acquisition, across)


class KQNet(FodMethod):
    """With `across`, a voxel also hears the slices on either side, which triples the cost of training in a study.

    `sharpen` is how much of the power that uncertainty takes from the FODs is put back, from 0 to 1.
    """

    label = "kqnet"
    whole_slices = True
    recipes = {
        "small": Recipe(epochs=10, batch=1, learning_rate=0.004, weight_decay=0.02),
        "paper": Recipe(epochs=100, batch=2, learning_rate=0.002, weight_decay=0.02),
    }
    network: KQNetwork

    def __init__(
        self,
        size: Size,
        stages: int | None = None,
        width: int | None = None,
        message: int = 48,
        across: bool = False,
        sharpen: float = 0.5,
    ) -> None:
        super().__init__(size)
        usual_stages, usual_width = {"small": (4, 192), "paper": (8, 384)}[size]
        stages, width = usual_stages if stages is None else stages, usual_width if width is None else width
        if min(stages, width, message) < 1 or not 0 <= sharpen <= 1:
            raise ValueError("stages, width and message must be positive, and sharpen between 0 and 1")
        self.network = KQNetwork(stages, width, message)
        self.across, self.sharpen = bool(across), float(sharpen)

    def check(self, short: ShortScan) -> list[str]:
        return super().check(short) if "trained_on" in self.facts else limits.check(short, self._axis(short))

    def inputs(self, short: ShortScan, patch: Patch) -> dict[str, np.ndarray]:
        view = SliceFirst(short, patch.axis)
        slices = (patch.index + (np.arange(-1, 2) if self.across else np.zeros(1, int))).clip(0, len(view.mask) - 1)
        inputs = view.prepare(slices, np.ones_like(view.mask[slices]), self.across)
        # What takes the study's target, normalised and in world axes, to the network's units and frame.
        gain = short.field[view.rows[patch.index]].reshape(-1, 1)
        gain = gain / inputs["scale"].reshape(len(slices), -1, 1)[len(slices) // 2]
        return inputs | {"gain": gain, "convert": (tissue_rotation(view.turn) * view.acquisition.units).T}

    def expect(self, short: ShortScan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The network's own answer for the mask's voxels, in the responses' units.

        It is (V, 47) tissues, the (V, 5) squared error expected in each degree of the FOD, and the (V, 1) first
        coefficient that pure white matter would have there.
        """
        view = SliceFirst(short, self._axis(short))
        listed = view.mask if short.images is None else np.ones_like(view.mask)
        inputs = view.prepare(np.arange(len(listed)), listed, self.across)
        with torch.inference_mode():
            history, doubt = self.network(self.network.place({key: array[None] for key, array in inputs.items()}))
        units = view.acquisition.units
        # Back from the listed voxels, slice first, to the mask's voxels in the scan's order.
        back = np.moveaxis(np.cumsum(listed).reshape(listed.shape) - 1, 0, view.axis)[short.scan.mask]
        scale = inputs["scale"].reshape(-1, 1)[back]
        tissues = history[-1].cpu().numpy()[back] @ (tissue_rotation(view.turn) / units) * scale
        return tissues, doubt.exp().cpu().numpy()[back] * (scale / units[0]) ** 2, scale / units[0]

    def estimate(self, short: ShortScan) -> Estimate:
        tissues, errors, full = self.expect(short)
        sure = confidence(tissues[:, :GM] / full, errors / full**2)
        tissues[:, :GM] = nonnegative(sharpened(tissues[:, :GM] / full, errors / full**2, self.sharpen)) * full
        tissues[:, GM:] = tissues[:, GM:].clip(0)
        tissues *= short.scan.signal.any(1, keepdims=True)
        field = intensity_field(tissues, short.scan.mask)
        return Estimate(tissues / field[:, None], field, sure)

    def predict(self, short: ShortScan) -> np.ndarray:
        return self.estimate(short).tissues

    def _axis(self, short: ShortScan) -> int:
        """The slice axis. Where the weights allow, it follows from the grid alone, not from how a file stores it."""
        if "trained_on" in self.facts or short.images is not None:
            return short.sampling.axis
        size, shape = short.scan.grid.voxel_size, short.scan.mask.shape
        if size.max() > 1.05 * np.median(size):
            return int(size.argmax())
        return int(np.argmin(shape)) if min(shape) < 3 else 2
