"""What kqnet's network predicts, and the loss that it is trained on.

Errors enter as distances, not their squares. That makes the answer a median more than a mean: sharper, and zero where
there are probably no fibres. Tissues are over the local brightness, so pure white matter's density is about 1.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kqfold.methods.fod.kqnet.inputs import GROUP
from kqfold.physics.csd import GM
from kqfold.sphere import healpix, sh
from kqfold.training.network import Batch

DEGREES = 5  # 0, 2, 4, 6 and 8
NEAR = np.radians(20)  # a fibre within this of a direction is near it; about half the width of a lobe of degree 8

# Weights against the FOD's distance, which is about 0.4.
DENSITY_WEIGHT = 1.0  # density is one coefficient of 45, and the one that statistics are done on
ISOTROPIC_WEIGHT = 0.2  # CSF is three times as bright as white matter, and so are its errors
FULL_ANGULAR_WEIGHT = 0.7  # the angular correlation counts in step with density, up to this
EARLIER_STAGE_WEIGHT = 0.1  # enough to keep each stage near the target, so that its data residual means something
VARIANCE_WEIGHT = 0.02  # only that head learns from it; small, so that it has no say in gradient clipping
FIBRE_WEIGHT = 1.2  # the cross-entropy is about 0.2
TENSOR_WEIGHT = 0.8  # the tensor's relative error is about 0.12
FA_WEIGHT = 2.5  # FA's error is about 0.03. Without this term, FA would shrink wherever the direction is uncertain
# Lesion pairs: the error of the slope in each degree, as far as a short scan measures it, and the scatter about it.
SLOPE_WEIGHTS, SCATTER_WEIGHT = (0.5, 0.25, 0.08, 0, 0), 0.015

# Squared errors below these count as squares, which keeps a root's gradient finite at zero.
FOD_FLOOR, DENSITY_FLOOR, COARSE_FLOOR, SCATTER_FLOOR = 2e-4, 1e-4, 1e-3, 1e-2
FAINT_NORM = 0.05  # an FOD whose anisotropic part is smaller has no direction to correlate
NLL_OFFSET = 6  # keeps the reported loss positive
FIBRE_EDGE = 0.012  # in cosine, about 2 degrees: the label is soft at NEAR, where a series of degree 8 can't step
SLOWEST_MD = 0.3  # um^2/ms added to MD under a tensor's relative error, so that no voxel dominates
BESIDE_BUNDLE = 0.1  # density granted to the other fibres of a pair's voxel, so that a lone bundle counts a little


class Prediction(NamedTuple):
    """For the V voxels of a batch. The last two need a network with heads."""

    iterates: list[Tensor]  # each stage's (V, 47) tissues
    log_variance: Tensor  # (V, 5) the log of the squared error expected in each degree of the FOD
    # (V, 45) SH series, times sqrt(4 pi), of the logit that a fibre lies NEAR each direction
    fibre_logits: Tensor | None = None
    tensors: Tensor | None = None  # (V, 6) as `physics.tensors.TO_SERIES` gives them, in um^2/ms


class Loss(nn.Module):
    """The mean over a batch's `mask`, which covers all of its voxels or the middle slice of three.

    The batch holds `target`, the true tissues, with a (47, 47) `convert` and each voxel's factor `relative`, which
    take them to the network's frame and units. For the heads it may hold (B, V, 4, 3) `fibres` and (B, V, 6) `tensors`
    in that frame. With a (P, V) `bundle`, its last P examples are its first P with part of that bundle's density lost.
    """

    by_degree: Tensor
    slope_weights: Tensor
    directions: Tensor
    synthesis: Tensor

    def __init__(self) -> None:
        super().__init__()
        directions = healpix.hemisphere(4)  # 96, twice the logit's coefficients
        tables = {
            "by_degree": np.eye(DEGREES)[GROUP[:GM]],
            "slope_weights": np.array(SLOPE_WEIGHTS),
            "directions": directions.T,
            "synthesis": np.sqrt(4 * np.pi) * sh.basis(directions).T,
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table, dtype=torch.float32).contiguous(), persistent=False)

    def forward(self, prediction: Prediction, batch: Batch) -> Tensor:
        target = (batch["target"].flatten(1, -2) @ batch["convert"] * batch["relative"]).flatten(0, 1)
        mask = batch["mask"].flatten()

        def scored(values: Tensor) -> Tensor:
            if len(values) == len(target):
                return values
            return values.unflatten(0, (len(batch["mask"]), 3, -1))[:, 1].flatten(0, 1)

        iterates = [scored(tissues) for tissues in prediction.iterates]
        total = self._tissue_loss(iterates, scored(prediction.log_variance), target)
        if prediction.fibre_logits is not None and "fibres" in batch:
            entropy = self._fibre_loss(scored(prediction.fibre_logits), batch["fibres"].flatten(0, -3))
            # The peaks of a lesioned copy are not known.
            total = total + FIBRE_WEIGHT * functional.pad(entropy, (0, len(total) - len(entropy)))
        if prediction.tensors is not None and "tensors" in batch:
            # Beyond the skull there is no tissue, and no tensor to find.
            occupied = (target[:, 0] + target[:, GM:].sum(1)).clamp(0, 1)
            total = total + occupied * _tensor_loss(prediction.tensors, batch["tensors"].flatten(0, 1))
        mean = (total * mask).sum() / mask.sum().clamp(min=1)
        return mean + self._pair_loss(iterates[-1], target, batch) if "bundle" in batch else mean

    def _tissue_loss(self, iterates: list[Tensor], log_variance: Tensor, target: Tensor) -> Tensor:
        *earlier, tissues = iterates
        squares = (tissues - target).square()
        by_degree = squares[:, :GM] @ self.by_degree
        correlation = functional.cosine_similarity(tissues[:, 1:GM], target[:, 1:GM], eps=FAINT_NORM)
        detours = sum(((each - target).square().sum(1) + COARSE_FLOOR).sqrt() for each in earlier) / len(iterates)
        gaussian_nll = (log_variance + (by_degree.detach() + DENSITY_FLOOR) * (-log_variance).exp()).mean(1)
        return (
            (by_degree.sum(1) + FOD_FLOOR).sqrt()
            + DENSITY_WEIGHT * (by_degree[:, 0] + DENSITY_FLOOR).sqrt()
            + ISOTROPIC_WEIGHT * (squares[:, GM:].sum(1) + COARSE_FLOOR).sqrt()
            + target[:, 0].clamp(0, FULL_ANGULAR_WEIGHT) * (1 - correlation)
            + EARLIER_STAGE_WEIGHT * detours
            + VARIANCE_WEIGHT * (gaussian_nll + NLL_OFFSET)
        )

    def _fibre_loss(self, logits: Tensor, fibres: Tensor) -> Tensor:
        """The cross-entropy of whether one of the (V, 4, 3) fibres lies near each direction, for the first V voxels."""
        nearest = (fibres @ self.directions).abs_().amax(1)
        near = ((nearest - np.cos(NEAR)) / (2 * FIBRE_EDGE) + 0.5).clamp(0, 1)
        sampled = logits[: len(fibres)] @ self.synthesis
        return functional.binary_cross_entropy_with_logits(sampled, near, reduction="none").mean(1)

    def _pair_loss(self, tissues: Tensor, target: Tensor, batch: Batch) -> Tensor:
        """How far the answers for a lesion pair differ by other than their targets do.

        The best guess for one scan shrinks whatever is uncertain towards the usual, and so would hide part of a loss
        in one bundle, or share it with the others. This holds the slope at 1, in each degree, over a crop.
        """
        bundle, count = batch["bundle"], len(batch["bundle"])
        found, true = (each.view(*batch["mask"].shape, -1)[..., :GM] / batch["relative"] for each in (tissues, target))
        change = true[-count:] - true[:count]
        error = found[-count:] - found[:count] - change
        crossing = torch.minimum(bundle, (true[:count, :, 0] - bundle).clamp(0) + BESIDE_BUNDLE)
        weight = (batch["mask"][:count] * crossing)[..., None]
        power = (weight * change.square()).sum(1) @ self.by_degree + COARSE_FLOOR
        slopes = (weight * error * change).sum(1) @ self.by_degree / power
        scatter = (weight * error.square()).sum((1, 2)) / power.sum(1)
        return (slopes.square() @ self.slope_weights + SCATTER_WEIGHT * (scatter + SCATTER_FLOOR).sqrt()).mean()


def _norms(series: Tensor) -> tuple[Tensor, Tensor]:
    """The Frobenius norms of the (V, 6) tensors, and of their anisotropic parts."""
    anisotropic = 7.5 * series[:, 1:].square().sum(1) + DENSITY_FLOOR
    return (anisotropic + 3 * series[:, 0].square()).sqrt(), anisotropic.sqrt()


def _tensor_loss(tensors: Tensor, true: Tensor) -> Tensor:
    fa, true_fa = (1.5**0.5 * part / whole for whole, part in map(_norms, (tensors, true)))
    relative = _norms(tensors - true)[0] / (true[:, 0] + SLOWEST_MD)
    return TENSOR_WEIGHT * relative + FA_WEIGHT * (fa - true_fa).abs()
