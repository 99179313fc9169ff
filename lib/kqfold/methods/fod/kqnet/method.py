"""kqnet as a method of the FOD task."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from kqfold.data.scan import Scan
from kqfold.methods.fod.base import Estimate, FodMethod
from kqfold.methods.fod.joint import JointKQ
from kqfold.methods.fod.kqnet import limits
from kqfold.methods.fod.kqnet.fibres import with_fibre_peaks
from kqfold.methods.fod.kqnet.inputs import Acquisition, prepare, tissue_rotation
from kqfold.methods.fod.kqnet.network import KQNetwork
from kqfold.methods.fod.kqnet.posterior import Posterior
from kqfold.methods.fod.kqnet.refinement import refined
from kqfold.methods.fod.kqnet.sharpening import sharpened_fods
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import Size
from kqfold.physics.csd import GM
from kqfold.physics.normalise import intensity_field
from kqfold.physics.responses import Responses, estimate_responses
from kqfold.physics.tensors import FROM_SERIES
from kqfold.sphere import sh
from kqfold.sphere.peaks import fibre_directions
from kqfold.training.recipe import Recipe

GUESS_BYTES = 2**30  # of warm starts kept during a training
FEW_B0 = 3  # volumes; with more, the noise of their mean hardly sways the choice of voxels for the responses
ISOTROPIC = 1.05  # voxels whose longest side is within this of the median have no evident slice axis
# The layers' names in model folders that earlier versions wrote, and their names now.
FORMER_NAMES = {
    "read": "embed",
    "tell": "to_message",
    "hear": "aggregate",
    "close": "project",
    "write": "to_correction",
    "doubt": "log_variance",
}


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
        rows = self.rows[slices][listed]
        if self.short.images is None:
            signal = self.short.scan.signal[rows] * mask[listed][:, None]
        else:
            signal = np.moveaxis(self.short.images, self.axis, 0)[slices][listed]
        lost = None if self.short.lost is None else self.short.lost[rows] * mask[listed]
        return prepare(signal, listed, mask, self.acquisition, across, lost)


class KQNet(FodMethod):
    """An unrolled network that reconstructs MSMT-CSD's tissues from any protocol.

    Args:
        size: `small` is 4 stages of width 192, and `paper` 8 of width 384.
        stages: unrolled iterations, in place of the size's.
        width: numbers in each voxel's state, in place of the size's.
        message: numbers that a voxel passes to its neighbours in each stage.
        across: pass messages between slices too, which triples the cost of training in a study.
        heads: also predict the diffusion tensor and where fibres lie, and take the FODs' peaks from the latter.
        warm: start from so many iterations of the classical joint reconstruction, not from a linear one. That leaves
            a short training less to learn.
        sharpen: from 0, for the FODs of least error, to 1, for those with the most peaks.
        gain: scales the FODs of a scan with 10 directions or more, and those of 6 by a fifth as much.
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
        heads: bool = False,
    ) -> None:
        super().__init__(size)
        usual_stages, usual_width = {"small": (4, 192), "paper": (8, 384)}[size]
        stages, width = usual_stages if stages is None else stages, usual_width if width is None else width
        if min(stages, width, message) < 1 or gain <= 0 or not 0 <= sharpen <= 1:
            raise ValueError("stages, width, message and gain must be positive, and sharpen between 0 and 1")
        self.network = KQNetwork(stages, width, message, bool(heads))
        self.across, self.sharpen, self.gain = bool(across), float(sharpen), float(gain)
        self.joint = JointKQ(size, iterations=warm) if warm else None
        self._guesses: dict[bytes, np.ndarray] = {}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        def current(name: str) -> str:
            return re.sub(r"\w+", lambda part: FORMER_NAMES.get(part[0], part[0]), name)

        super().load_state({current(name): weights for name, weights in state.items()})

    def check(self, short: ShortScan) -> list[str]:
        return super().check(short) if "trained_on" in self.facts else limits.check(short, self._axis(short))

    def own_responses(self, scan: Scan) -> Responses:
        # From several shells `refined` reads the densities off the responses' decay, so noise must not bias that.
        counts = scan.gradients.counts
        is_biased = len(counts) > 2 and counts[0] <= FEW_B0
        return estimate_responses(scan, absolute=self.network.heads is not None and is_biased)

    def inputs(self, short: ShortScan, patch: Patch) -> dict[str, np.ndarray]:
        view = SliceFirst(short, patch.axis)
        slices = patch.index + (np.arange(-1, 2) if self.across else np.zeros(1, int))
        inputs = self._prepare(view, slices, np.ones((len(slices), *view.mask.shape[1:]), bool))
        # What takes the study's target, normalised and in world axes, to the network's units and frame.
        field = short.field[view.rows[patch.index]].reshape(-1, 1)
        relative = field / inputs["scale"].reshape(len(slices), -1, 1)[len(slices) // 2]
        return inputs | {"relative": relative, "convert": view.convert}

    def targets(self, example: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.network.heads is None:
            return {}
        turn = example["convert"][:GM, :GM] / example["convert"][0, 0]
        return {"fibres": fibre_directions(example["target"][..., :GM].reshape(-1, GM) @ turn)}

    def posterior(self, short: ShortScan) -> Posterior:
        """The network's own answer for the mask's voxels."""
        view = SliceFirst(short, self._axis(short))
        listed = view.mask if short.images is None else np.ones_like(view.mask)
        inputs = self._prepare(view, np.arange(len(listed)), listed)
        with torch.inference_mode():
            found = self.network(self.network.place({key: array[None] for key, array in inputs.items()}))
        # Back from the listed voxels, slice first, to the mask's voxels in the scan's order.
        back = np.moveaxis(np.cumsum(listed).reshape(listed.shape) - 1, 0, view.axis)[short.scan.mask]

        def rows(values: torch.Tensor) -> np.ndarray:
            return values.cpu().numpy()[back]

        scale = inputs["scale"].reshape(-1, 1)[back]
        tissues, full = (
            rows(found.iterates[-1]) @ np.linalg.inv(view.convert) * scale,
            scale / view.acquisition.units[0],
        )
        posterior = Posterior(tissues, rows(found.log_variance.exp()) * full**2, full)
        if found.fibre_logits is None or found.tensors is None:
            return posterior
        to_world = sh.rotation(view.turn)
        return replace(
            posterior,
            fibre_logits=rows(found.fibre_logits) @ (np.sqrt(4 * np.pi) * to_world).astype("f4"),
            tensors=(rows(found.tensors) @ (to_world[:6, :6] @ FROM_SERIES).astype("f4")).reshape(-1, 3, 3),
        )

    def estimate(self, short: ShortScan) -> Estimate:
        posterior = self.posterior(short)
        present = np.count_nonzero(short.scan.signal, axis=1) > 0
        if posterior.fibre_logits is None:
            tissues = np.hstack([sharpened_fods(posterior, short, self.sharpen), posterior.tissues[:, GM:].clip(0)])
        else:
            logits, posterior = posterior.fibre_logits, refined(posterior, short)
            tissues = posterior.tissues
            tissues[:, :GM] = with_fibre_peaks(tissues[:, :GM], logits, self.sharpen)
        tissues[:, :GM] *= np.interp((~short.scan.gradients.b0).sum(), [5, 10], [1, self.gain])
        tissues *= present[:, None]
        field = intensity_field(tissues, short.scan.mask)
        # A study has no true tensors, so fine-tuning leaves that head behind.
        is_tuned = "trained_on" in self.facts and self.facts.get("history")
        tensors = None if posterior.tensors is None or is_tuned else posterior.tensors * present[:, None, None]
        confidence = posterior.confidence() * present
        return Estimate(tissues / field[:, None], field, confidence, tensors, posterior.fibre_logits)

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
        if size.max() > ISOTROPIC * np.median(size):
            return int(size.argmax())
        return int(np.argmin(shape)) if min(shape) < 3 else 2
