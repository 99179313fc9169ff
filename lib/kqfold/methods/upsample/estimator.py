"""Methods that skip the signal, and go from a short scan straight to what would be fitted to the full one."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from kqfold.data.scan import Scan
from kqfold.methods.registry import Size
from kqfold.methods.tiling import bounds, tiles
from kqfold.methods.upsample.features import FEATURES
from kqfold.methods.upsample.learned import LearnedUpsampler
from kqfold.methods.upsample.patches import Layout
from kqfold.training.network import Batch, Network


class Regression(Network):
    """Squared error over the mask. `body` pads nothing, so it takes a halo off each side of (B, X, Y, Z, C)."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, batch: Batch) -> Tensor:
        return self.body(batch["features"])

    def errors(self, batch: Batch) -> Tensor:
        """(B, X, Y, Z, C) the prediction less the truth."""
        return self(batch) - batch["truth"]

    def loss(self, batch: Batch) -> Tensor:
        errors = self.errors(batch).square().mean(dim=-1) * batch["weight"]
        return errors.sum() / batch["weight"].sum().clamp(min=1)


class Estimator(LearnedUpsampler):
    """Subclasses set `gives`, which also chooses the `FEATURES` that their network reads, and `halo`."""

    sides: ClassVar[Mapping[Size, int]]  # voxels along a training example, less its halo
    network: Regression

    def calibrate(self, batches: Iterable[Mapping[str, np.ndarray]]) -> None:
        """Take any statistics that the network needs from an epoch's batches, before a fresh training."""

    @torch.inference_mode()
    def estimate(self, scan: Scan, region: np.ndarray) -> np.ndarray:
        layout, features = Layout.of(scan.mask, scan.grid.voxel_size), FEATURES[self.gives](scan)
        wanted = region[bounds(scan.mask)]
        places = np.cumsum(wanted).reshape(wanted.shape) - 1
        rows, values = [], []
        for box, _ in tiles(wanted, self.tile_side(0, 0)):
            batch = self.network.place({"features": layout.block(features, box, self.halo)[None]})
            rows.append(places[box][wanted[box]])
            values.append(self.network(batch)[0].float().cpu().numpy()[wanted[box]])
        return np.concatenate(values)[np.argsort(np.concatenate(rows))]
