"""PCCNN, -Bv, -Sp and -Bv-Sp as methods: what goes into the backbone, and what is made of its output."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from kqfold.layers.qspace import Embedding, QPoints
from kqfold.methods.registry import Size
from kqfold.methods.upsample.backbone import SIZES, Backbone, Geometry
from kqfold.methods.upsample.classical import change_shell, interpolate, interpolation_matrix
from kqfold.methods.upsample.learned import LearnedUpsampler
from kqfold.methods.upsample.patches import VolumePatch
from kqfold.training.network import Batch, Network
from kqfold.training.recipe import Recipe

PUBLISHED_GROUP = 10  # targets at a time, which the published form's predictions depend on
MENDED_GROUP = 32  # only to bound memory
TILE_VALUES = 32_000_000  # in the largest feature map of a tile
SIGNAL_FLOOR = 0.02  # of the scan's unit of intensity: keeps ratios finite in empty voxels
CONTRAST_GAIN = 4  # brings the signal's relative departures from its mean over directions to about unit size


class Predictor(Network):
    """A signal is `offset + gain * output` of the backbone."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.group = MENDED_GROUP if backbone.embedding.mended else PUBLISHED_GROUP

    def forward(self, batch: Batch) -> Tensor:
        inputs = QPoints(batch["input_directions"], batch["input_bvals"])
        geometry = Geometry(inputs, inputs, batch["interpolation"], batch["centre"], batch["connected"])
        encoded = self.backbone.encode(batch["features"], geometry)
        groups = (batch[key].split(self.group, 1) for key in ("target_directions", "target_bvals", "interpolation"))
        outputs = [
            self.backbone.decode(encoded, replace(geometry, targets=QPoints(directions, bvals), interpolation=matrix))
            for directions, bvals, matrix in zip(*groups, strict=True)
        ]
        return torch.addcmul(batch["offset"], batch["gain"], torch.cat(outputs, 1))

    def loss(self, batch: Batch) -> Tensor:
        errors = (self(batch) - batch["truth"]).abs().mean(dim=1) * batch["weight"]
        return errors.sum() / batch["weight"].sum().clamp(min=1)


class PCCNN(LearnedUpsampler):
    """The method `pccnn`. `form` is `published` for the poster's own, or `mended` for kqfold's revision of it.

    docs/methods.md lists the differences.
    """

    label = "PCCNN"
    bv: ClassVar[bool] = False
    sp: ClassVar[bool] = False
    recipes: ClassVar = {
        "small": Recipe(epochs=10, batch=2, learning_rate=4e-3),
        "paper": Recipe(epochs=1000, batch=16, learning_rate=1e-3, weight_decay=0.01, schedule="constant"),
    }
    network: Predictor

    def __init__(self, size: Size, form: Literal["mended", "published"] = "mended") -> None:
        super().__init__(size)
        if form not in ("mended", "published"):
            raise ValueError(f"form is mended or published, not {form!r}")
        self.mended = form == "mended"
        channels = 4 + 3 * self.sp if self.mended else 1
        self.network = Predictor(Backbone(SIZES[size], Embedding(self.mended, self.bv, self.sp), channels))
        # The published -Sp is told the centre of its patch, so its patches must be those of its training.
        self.halo = 0 if self.sp and not self.mended else self.network.backbone.halo

    def tile_side(self, inputs: int, targets: int) -> int:
        values = self.network.backbone.width * max(inputs, min(targets, self.network.group))
        return max(round((TILE_VALUES / values) ** (1 / 3)) - 2 * self.halo, 2 * self.halo)

    def arrays(self, patch: VolumePatch) -> dict[str, np.ndarray]:
        matrix = interpolation_matrix(patch.inputs.directions, patch.targets.directions)
        arrays = {
            "input_directions": patch.inputs.directions,
            "input_bvals": patch.inputs.bvals,
            "target_directions": patch.targets.directions,
            "target_bvals": patch.targets.bvals,
            "interpolation": matrix,
            "centre": patch.position.mean(axis=(1, 2, 3)),
            "connected": patch.connected,
            **(self._mended(patch, matrix) if self.mended else self._published(patch)),
        }
        return {key: np.asarray(array, np.float32) for key, array in arrays.items()}

    @torch.no_grad()
    def kernel(self, angles: np.ndarray, b_in: float, b_out: float) -> np.ndarray:
        """(len(angles), C): the weights with which a target reads an input that lies these radians from it."""
        directions = torch.tensor(np.c_[np.sin(angles), 0 * angles, np.cos(angles)], dtype=torch.float32)[None]
        inputs = QPoints(directions, torch.full((1, len(angles)), float(b_in)))
        target = QPoints(torch.eye(3)[None, 2:], torch.full((1, 1), float(b_out)))
        backbone = self.network.backbone
        pairs = backbone.embedding.pairs(inputs, target, centre=torch.full((1, 3), 0.5), connected=torch.ones(1, 3))
        return backbone.bridge.pointwise.hypernetwork(pairs.coordinates)[0, 0].numpy()

    def _published(self, patch: VolumePatch) -> dict[str, np.ndarray]:
        """Each shell scaled to about -1 to 1, and a loss over the whole patch."""
        ratio = self.conditions.normalisation.ratio(patch.inputs.shells[1], patch.targets.shells[1])
        half = np.full((1, 1, 1, 1), ratio / 2)
        return {"features": 2 * patch.signal[None] - 1, "offset": half, "gain": half, "weight": np.ones_like(patch.b0)}

    def _mended(self, patch: VolumePatch, matrix: np.ndarray) -> dict[str, np.ndarray]:
        """Ratios of about unit size in, and a correction to SH interpolation out."""
        signal = patch.signal.clip(min=0)
        mean = signal.mean(axis=0) + SIGNAL_FLOOR
        maps = [
            np.log(mean / (patch.b0.clip(min=0) + SIGNAL_FLOOR)) + 1,
            np.full_like(mean, 2 * min((10 / len(signal)) ** 0.5, 1.3) - 2),  # how noisy a mean over the inputs is
            np.ones_like(mean),
            *(2 * patch.position - 1 if self.sp else ()),
        ]
        features = np.empty((1 + len(maps), *signal.shape), np.float32)
        features[0] = CONTRAST_GAIN * (signal - (mean - SIGNAL_FLOOR)) / mean
        features[1:] = (np.stack(maps) * patch.mask)[:, None]
        fitted = interpolate(matrix, signal)
        estimate = change_shell(fitted, patch.b0, patch.inputs.shells[1], patch.targets.bvals[:, None, None, None])
        return {"features": features, "offset": estimate, "gain": mean[None] / CONTRAST_GAIN, "weight": patch.mask}


class PCCNNBv(PCCNN):
    """Its kernels see both b-values, not their difference."""

    label = "PCCNN-Bv"
    bv = True


class PCCNNSp(PCCNN):
    """It knows where in the brain it is."""

    label = "PCCNN-Sp"
    sp = True


class PCCNNBvSp(PCCNN):
    """Its kernels see both b-values, and it knows where in the brain it is."""

    label = "PCCNN-Bv-Sp"
    bv = sp = True
