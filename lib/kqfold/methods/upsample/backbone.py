"""The PCCNN of Lyon, Armitage and Álvarez, as published and mended."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from kqfold.layers.pcconv import Kernel, PCConv, PCConvBlock
from kqfold.layers.qspace import Embedding, Pairs, QPoints


@dataclass(frozen=True)
class Widths:
    """The widths of a PCCNN. A block's are those of its pointwise and factorised branches."""

    input_blocks: int
    input_branches: tuple[int, int]
    target_blocks: int  # after the block that crosses from the inputs to the targets
    target_branches: tuple[int, int]
    head: int
    kernels: tuple[Kernel, ...]  # first layer, input blocks, middle, target blocks, head, last


SIZES = {
    "paper": Widths(
        input_blocks=3,
        input_branches=(128, 128),
        target_blocks=4,
        target_branches=(128, 32),
        head=64,
        kernels=(
            Kernel((64, 64), 15),
            Kernel((128, 32), 5),
            Kernel((32, 256), 15),
            Kernel((16, 16), 15),
            Kernel((32, 64), 15),
            Kernel((256, 256), 10),
        ),
    ),
    "small": Widths(
        input_blocks=2,
        input_branches=(12, 12),
        target_blocks=0,
        target_branches=(12, 12),
        head=16,
        kernels=tuple(Kernel((32, 32), bands) for bands in (15, 5, 15, 15, 15, 10)),
    ),
}


@dataclass(frozen=True)
class Geometry:
    """Where a batch of patches lies, in q-space and in the head."""

    inputs: QPoints
    targets: QPoints
    interpolation: Tensor  # (B, Q_out, Q_in): a linear interpolator whose rows sum to 1
    centre: Tensor  # (B, 3): from 0 to 1 across the brain
    connected: Tensor  # (B, 3): see `Pairs`


class Backbone(nn.Module):
    """Features (B, C, Q_in, X, Y, Z) of measured directions to (B, Q_out, X, Y, Z)."""

    def __init__(self, size: Widths, embedding: Embedding, channels: int = 1) -> None:
        super().__init__()
        self.embedding = embedding
        self.halo = size.input_blocks + 1 + size.target_blocks  # voxels seen on each side
        first, inner, middle, outer, head, last = size.kernels
        wide, narrow = sum(size.input_branches), sum(size.target_branches)
        self.width = max(wide, narrow)
        self.first = PCConv(channels, wide, first, embedding)
        self.input_blocks = nn.ModuleList(
            PCConvBlock(wide, size.input_branches, inner, embedding, residual=True) for _ in range(size.input_blocks)
        )
        self.middle = PCConv(wide, narrow, middle, embedding)
        self.bridge = PCConvBlock(narrow, size.target_branches, outer, embedding, residual=False)
        self.target_blocks = nn.ModuleList(
            PCConvBlock(narrow, size.target_branches, outer, embedding, residual=True)
            for _ in range(size.target_blocks)
        )
        self.head = PCConv(narrow, size.head, head, embedding)
        self.last = PCConv(size.head, 1, last, embedding)
        if embedding.mended:
            nn.init.zeros_(self.last.mix.weight)  # its output is a correction: start with none

    def forward(self, features: Tensor, geometry: Geometry) -> Tensor:
        return self.decode(self.encode(features, geometry), geometry)

    def encode(self, features: Tensor, geometry: Geometry) -> Tensor:
        """The half that knows nothing of the targets, and so serves any number of them."""
        count = features.shape[2]
        # Itself plus the mean of all: a sum that does not grow with the number of inputs.
        measure = torch.eye(count, dtype=features.dtype, device=features.device) + 1 / count
        among = self._pairs(geometry.inputs, geometry.inputs, geometry, measure)
        features = self.first(features, among).relu()
        for block in self.input_blocks:
            features = block(features, among)
        return self.middle(features, among).relu()

    def decode(self, features: Tensor, geometry: Geometry) -> Tensor:
        """The half that crosses to the targets."""
        inputs, targets = geometry.inputs, geometry.targets
        across = self._pairs(inputs, targets, geometry, geometry.interpolation)
        # A target that sees only itself can't depend on which others were asked for.
        alone = torch.eye(targets.bvals.shape[1], dtype=features.dtype, device=features.device)
        among = self._pairs(targets, targets, geometry, alone)
        features = self.bridge(features, across)
        for block in self.target_blocks:
            features = block(features, among)
        features = self.last(self.head(features, among).relu(), among)
        return features[:, 0]

    def _pairs(self, inputs: QPoints, outputs: QPoints, at: Geometry, mended: Tensor) -> Pairs:
        measure = mended if self.embedding.mended else None
        return self.embedding.pairs(inputs, outputs, at.centre, at.connected, measure)
