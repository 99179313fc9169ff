"""Unpadded networks that read a 3-D block of voxels and give the FODs of its inside, and their use on whole volumes."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.fod.tiled import make_valid, weighted_mean
from kqfold.methods.tiling import tiles
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.sphere import sh
from kqfold.training.network import Batch, Network
from kqfold.training.precision import mixed_precision

BLOCK = 16  # voxels along an edge. Larger blocks repeat less of their margins, but waste more outside the brain
MIN_STD = 1e-4  # keeps the z-score of a constant channel finite
Voxels = tuple[np.ndarray, ...]  # an index into (X, Y, Z) arrays


class ZScore(nn.Module):
    """Standardises each channel by the training voxels' statistics, which are saved with the weights."""

    mean: Tensor
    spread: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        self.sums = np.zeros((3, channels))  # of the values to the powers 0, 1 and 2

    def observe(self, values: np.ndarray) -> None:
        """Add (V, channels) values to the statistics."""
        self.sums += [np.full(values.shape[1], len(values)), values.sum(0, float), np.square(values).sum(0, float)]
        mean, variance = self.pool(*(self.sums[1:] / self.sums[0].clip(1)))
        self.mean.copy_(torch.as_tensor(mean))
        self.spread.copy_(torch.as_tensor(np.sqrt(variance.clip(MIN_STD**2))))

    def pool(self, mean: np.ndarray, square: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What to subtract from each channel and the variance about that, from its mean and mean square."""
        return mean, square - mean**2

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.spread

    def restore(self, scores: Tensor) -> Tensor:
        """Undo `forward`."""
        return scores * self.spread + self.mean


class BlockNetwork(Network):
    """`forward` maps (B, D + 2m, H + 2m, W + 2m, channels), slices first, to (B, D, H, W, 45) SH coefficients."""

    margin: int  # m: how many voxels away an input can matter
    scale: ZScore  # of the input

    def inside(self, block: Tensor) -> Tensor:
        """A block (B, D + 2m, H + 2m, W + 2m, C) without its margin."""
        return block[:, *(slice(self.margin, size - self.margin) for size in block.shape[1:4])]

    def observe(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add a training batch to the statistics."""
        self.scale.observe(self.inside(torch.as_tensor(arrays["block"]))[:, 0].numpy()[arrays["mask"] > 0])

    def error(self, batch: Batch) -> Tensor:
        """(B, H, W, 45) the prediction less the target."""
        with mixed_precision():
            fods = self(batch["block"])
        return fods[:, 0] - batch["target"][..., : sh.COEFFICIENTS]

    def loss(self, batch: Batch) -> Tensor:
        """The FODs' FA-weighted mean squared error, in units of a full voxel."""
        return weighted_mean(self.error(batch).square().sum(-1), batch["fa"]) / FULL_VOXEL**2


class BlockMethod(FodMethod):
    """A subclass says what the network reads. GM and CSF are left as CSD of the short scan has them."""

    network: BlockNetwork

    def features(self, short: ShortScan, voxels: Voxels) -> np.ndarray:
        """(..., channels) float32 for the indexed voxels."""
        raise NotImplementedError

    def inputs(self, short: ShortScan, patch: Patch) -> dict[str, np.ndarray]:
        return {"block": self._read(short, (range(patch.index, patch.index + 1), patch.rows, patch.columns))}

    def calibrate(self, batches: Iterable[Mapping[str, np.ndarray]]) -> None:
        for arrays in batches:
            self.network.observe(arrays)

    def check(self, short: ShortScan) -> list[str]:
        warnings, slices = super().check(short), short.scan.mask.shape[short.sampling.axis]
        if slices < (reach := 2 * self.network.margin + 1):
            warnings.append(
                f"Warning: {self.label} reads {reach} slices and was given {slices}, so the outer ones are repeated. "
                "In a study, raise region.context."
            )
        return warnings

    @torch.no_grad()
    def predict(self, short: ShortScan) -> np.ndarray:
        tissues, rows = short.aliased[short.scan.mask], np.moveaxis(short.rows, short.sampling.axis, 0)
        for box, _ in tiles(rows >= 0, BLOCK):
            block = self._read(short, [range(part.start, part.stop) for part in box])
            fods = self.network(self.network.place({"block": block[None]})["block"])[0].cpu().numpy()
            inside = rows[box] >= 0
            tissues[rows[box][inside], : sh.COEFFICIENTS] = fods[inside]
        return make_valid(tissues)

    def _read(self, short: ShortScan, spans: Sequence[range]) -> np.ndarray:
        """The features of these slices, rows and columns with their margin. The image's border is repeated."""
        axis, margin = short.sampling.axis, self.network.margin
        across, *within = np.ix_(*(range(span.start - margin, span.stop + margin) for span in spans))
        within.insert(axis, across)
        voxels = tuple(index.clip(0, size - 1) for index, size in zip(within, short.scan.mask.shape, strict=True))
        return self.features(short, voxels)
