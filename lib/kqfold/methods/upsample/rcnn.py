"""The recurrent convolutional autoencoder of Lyon, Armitage and Álvarez (2022)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from kqfold.data.gradients import Gradients
from kqfold.methods.registry import Size
from kqfold.methods.upsample.learned import LearnedUpsampler, q_coordinates
from kqfold.methods.upsample.patches import VolumePatch
from kqfold.training.network import Batch, Network
from kqfold.training.precision import mixed_precision
from kqfold.training.recipe import Recipe

GROUP = 32  # targets decoded at a time
Branches = tuple[int, int, int]  # the widths of parallel convolutions of 1, 2 and 3 voxels


@dataclass(frozen=True)
class Widths:
    """The channels of each part of the autoencoder, in the order of the forward pass."""

    first: int
    encoder: tuple[Branches, Branches]
    squeeze: tuple[int, int]
    state: int
    expand: tuple[int, int]
    decoder: tuple[Branches, Branches]
    head: int


SIZES = {
    "paper": Widths(
        200, ((104, 200, 72), (280, 240, 144)), (32, 88), 48, (176, 224), ((240, 256, 136), (176, 136, 88)), 16
    ),
    "small": Widths(8, ((4, 2, 2), (32, 2, 2)), (32, 32), 32, (48, 16), ((16, 2, 2), (16, 2, 2)), 16),
}


def _unit(inputs: int, outputs: int, size: int = 1, norm: type[nn.Module] = nn.BatchNorm3d) -> nn.Module:
    """Convolution, swish and then the norm. An even kernel reaches one voxel forwards and none back."""
    padding = nn.ZeroPad3d((0, 1) * 3) if size == 2 else nn.Identity()
    return nn.Sequential(padding, nn.Conv3d(inputs, outputs, size, padding=(size - 1) // 2), nn.SiLU(), norm(outputs))


class _Parallel(nn.Module):
    """Three convolutions side by side, with what the network was given beside their outputs."""

    def __init__(self, inputs: int, widths: Branches, norm: type[nn.Module] = nn.BatchNorm3d) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_unit(inputs, width, size, norm) for size, width in enumerate(widths, 1))

    def forward(self, features: Tensor, given: Tensor) -> Tensor:
        return torch.cat([*(branch(features) for branch in self.branches), given], 1)


class Autoencoder(Network):
    """Convolutions are shared by the directions, which they take as a batch. An LSTM sums up the measured ones."""

    def __init__(self, size: Widths) -> None:
        super().__init__()
        (early, late), (wide, narrow) = size.encoder, size.decoder
        self.first = _unit(4, size.first, norm=nn.InstanceNorm3d)
        self.encoder = nn.ModuleList([_Parallel(size.first, early, nn.InstanceNorm3d), _Parallel(sum(early) + 4, late)])
        self.squeeze = nn.Sequential(_unit(sum(late) + 4, size.squeeze[0]), _unit(*size.squeeze))
        # A convolutional LSTM whose kernel is one voxel is a plain one, run on each voxel.
        self.lstm = nn.LSTM(size.squeeze[1], size.state)
        self.expand = nn.Sequential(_unit(size.state + 3, size.expand[0]), _unit(*size.expand))
        self.decoder = nn.ModuleList([_Parallel(size.expand[1] + 3, wide), _Parallel(sum(wide) + 3, narrow)])
        last = nn.Conv3d(size.head, 1, 1)
        self.head = nn.Sequential(_unit(sum(narrow) + 3, size.head, norm=nn.Identity), last, nn.ReLU())
        for module in self.modules():
            if isinstance(module, nn.Conv3d):
                nn.init.kaiming_uniform_(module.weight, nonlinearity="relu")
        # As in Keras, the forget gates start mostly open.
        nn.init.ones_(self.lstm.get_parameter("bias_ih_l0")[size.state : 2 * size.state])
        # The last ReLU has one channel, and would pass no gradient wherever it started below zero.
        nn.init.normal_(last.weight, std=0.01)
        nn.init.constant_(last.get_parameter("bias"), 0.5)

    def forward(self, batch: Batch) -> Tensor:
        state = self.encode(batch["signal"], batch["input_vectors"])
        outputs = [self.decode(state, vectors) for vectors in batch["target_vectors"].split(GROUP, 1)]
        return torch.cat(outputs, 1) * batch["gain"]

    def loss(self, batch: Batch) -> Tensor:
        return nn.functional.l1_loss(self(batch), batch["truth"])

    def encode(self, signal: Tensor, vectors: Tensor) -> Tensor:
        """(B, Q, X, Y, Z) and (B, Q, 3) -> (B, X, Y, Z, state)."""
        examples, count, *shape = signal.shape
        given = _with_vectors(signal[..., None], vectors)
        features = self.first(given)
        with mixed_precision():
            for layer in self.encoder:
                features = layer(features, given)
        features = self.squeeze(features.float()).movedim(1, -1).unflatten(0, (examples, count))
        _, (state, _) = self.lstm(features.transpose(0, 1).flatten(1, -2))
        return state.reshape(examples, *shape, -1)

    def decode(self, state: Tensor, vectors: Tensor) -> Tensor:
        """(B, X, Y, Z, state) and (B, T, 3) -> (B, T, X, Y, Z)."""
        features = _with_vectors(state[:, None].expand(-1, vectors.shape[1], -1, -1, -1, -1), vectors)
        given = features[:, -3:]
        features = torch.cat([self.expand(features), given], 1)
        with mixed_precision():
            for layer in self.decoder:
                features = layer(features, given)
        return self.head(features.float())[:, 0].unflatten(0, vectors.shape[:2])


def _with_vectors(features: Tensor, vectors: Tensor) -> Tensor:
    """(B, Q, X, Y, Z, C) and (B, Q, 3) -> (B Q, C + 3, X, Y, Z), its channels last in memory."""
    spread = vectors[:, :, None, None, None].expand(*features.shape[:-1], 3)
    return torch.cat([features, spread.to(features.dtype)], -1).flatten(0, 1).movedim(-1, 1)


class RCNN(LearnedUpsampler):
    """Its instance norms span a patch, so it predicts in separate patches as large as those of its training."""

    label = "RCNN"
    recipes: ClassVar = {
        "small": Recipe(
            epochs=20, batch=4, learning_rate=0.006, optimiser="muon", weight_decay=0.01, precision="float32"
        ),
        "paper": Recipe(epochs=1000, batch=16, learning_rate=1e-3, schedule="constant"),
    }
    halo = 0

    def __init__(self, size: Size) -> None:
        super().__init__(size)
        self.network = Autoencoder(SIZES[size])

    def arrays(self, patch: VolumePatch) -> dict[str, np.ndarray]:
        ratio = self.conditions.normalisation.ratio(patch.inputs.shells[1], patch.targets.shells[1])
        return {
            "signal": patch.signal.astype(np.float32),
            "input_vectors": _scaled(patch.inputs),
            "target_vectors": _scaled(patch.targets),
            "gain": np.full((1, 1, 1, 1), ratio, np.float32),
        }


def _scaled(table: Gradients) -> np.ndarray:
    """(N, 3): each direction times b/1000."""
    points = q_coordinates(table)
    return points[:, :3] * points[:, 3:]
