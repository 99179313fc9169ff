"""Networks that map a patch of aliased FODs to better ones, and their use on whole slices."""

import numpy as np
import torch
from torch import Tensor

from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.tiling import tiles
from kqfold.physics.csd import nonnegative
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.sphere import healpix, sh
from kqfold.training.network import Batch, Network

TILE = 32  # voxels along a side, predicted at once
CHUNK = 2**15  # voxels made valid at once
MAX_TISSUE = 3.0  # full voxels; CSD of few directions runs wild in the odd voxel


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """sum(weights * values) / sum(weights), which is zero if all the weights are."""
    return (weights * values).sum() / (weights.sum() + 1e-6)


def make_valid(tissues: np.ndarray) -> np.ndarray:
    """Replace each FOD of (V, 47) tissues, in place, by the nearest non-negative one, given the density it had."""
    for start in range(0, len(tissues), CHUNK):
        fods = tissues[start : start + CHUNK, : sh.COEFFICIENTS]
        nearest = nonnegative(fods)
        fods[:] = nearest * (fods[:, :1].clip(0) / nearest[:, :1].clip(1e-12))
    return tissues


class GridNetwork(Network):
    """`forward(batch)` gives FOD amplitudes on the hemisphere (B, H, W, 384), and GM and CSF (B, H, W, 2)."""

    basis: Tensor
    halo: int  # how many voxels away an input can matter

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("basis", torch.tensor(sh.basis(healpix.hemisphere()).T).float(), persistent=False)

    def loss(self, batch: Batch) -> Tensor:
        """The FODs' FA-weighted mean squared error, plus the plain one of GM and CSF, in units of a full voxel."""
        amplitudes, isotropic = self(batch)
        target, mask = batch["target"], batch["mask"]
        fod_error = 4 * torch.pi * (amplitudes - target[..., : sh.COEFFICIENTS] @ self.basis).square().mean(-1)
        tissue_error = (isotropic - target[..., sh.COEFFICIENTS :]).square().sum(-1)
        return (weighted_mean(fod_error, batch["fa"]) + weighted_mean(tissue_error, mask)) / FULL_VOXEL**2


class TiledMethod(FodMethod):
    """An FOD method whose `GridNetwork` predicts each slice, tile by tile."""

    network: GridNetwork

    @torch.no_grad()
    def predict(self, short: ShortScan) -> np.ndarray:
        mask, axis = short.scan.mask, short.sampling.axis
        to_sh = torch.linalg.pinv(self.network.basis)
        dense = np.zeros(short.aliased.shape, np.float32)
        for index, in_slice in enumerate(np.moveaxis(mask, axis, 0)):
            for box, tile in tiles(in_slice, TILE, self.network.halo, tight=False):
                patch = Patch(axis, index, *(range(part.start, part.stop) for part in box))
                batch = self.network.place({key: value[None] for key, value in self.inputs(short, patch).items()})
                amplitudes, isotropic = self.network(batch)
                patch.view(dense)[tile] = torch.cat([amplitudes @ to_sh, isotropic], -1)[0][tile].cpu().numpy()
        return make_valid(dense[mask])  # cutting the series at lmax 8 rings below zero
