"""MVVS + SphereConv, MVC + SphereConv and SphereConv alone (Bouza et al., IPMI 2021)."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from kqfold.layers.sphereconv import SphereUNet
from kqfold.layers.volterra import MVC, MVVS, Anchor
from kqfold.manifolds.sphere import Sphere
from kqfold.methods.fod.tiled import MAX_TISSUE, GridNetwork, TiledMethod
from kqfold.methods.registry import Size
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.sphere import sh
from kqfold.training.network import Batch
from kqfold.training.precision import mixed_precision
from kqfold.training.recipe import Recipe

CHANNELS = {"small": (4, 4), "paper": (8, 16, 32, 32)}
WIDTHS = {"small": (8, 16, 32, 32, 16, 8), "paper": (64, 128, 256, 256, 128, 48)}
TISSUE_WIDTH = 24
FLOOR = 1e-4  # added to amplitudes: the square-root density of an empty voxel is then uniform


class VolterraNetwork(GridNetwork):
    """Layers between voxels on the square-root density, then a U-net on the sphere within each voxel.

    The square-root density has lost the FOD's integral, so that and the other two tissues have a small CNN.
    """

    def __init__(self, order: int, channels: Sequence[int], widths: Sequence[int], anchor: Anchor) -> None:
        super().__init__()
        self.points = self.basis.shape[1]
        channels = (1, *channels) if order else (1,)
        layer, gain = (MVVS, {"gain": self.points**0.5}) if order == 2 else (MVC, {})
        self.between = nn.Sequential(
            *(
                layer(Sphere(), width_in, width_out, (3, 3), anchor=anchor, activation=True, **gain)
                for width_in, width_out in itertools.pairwise(channels)
            )
        )
        self.within = SphereUNet(channels[-1] + 1, widths)
        kernel = 3 if order else 1
        self.tissues = nn.Sequential(
            nn.Conv2d(3, TISSUE_WIDTH, kernel, padding="same", padding_mode="replicate"),
            nn.ReLU(),
            nn.Conv2d(TISSUE_WIDTH, TISSUE_WIDTH, kernel, padding="same", padding_mode="replicate"),
            nn.ReLU(),
            nn.Conv2d(TISSUE_WIDTH, 3, 1),
        )
        self.halo = max(len(self.between), 2) if order else 0
        # Training starts from the aliased FODs, and learns a correction.
        self.blend = nn.Parameter(torch.zeros(channels[-1]))
        for last in (self.within.convolutions[-1], self.tissues[-1]):
            for parameter in last.parameters():
                nn.init.zeros_(parameter)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        aliased = batch["aliased"]
        tissues = (torch.cat([aliased[..., :1], aliased[..., -2:]], -1) / FULL_VOXEL).clamp(0, MAX_TISSUE)
        amplitudes = (aliased[..., : sh.COEFFICIENTS] @ self.basis).clamp_min(0) + FLOOR
        root = nn.functional.normalize(amplitudes.sqrt(), dim=-1)

        scale = self.points**0.5  # of a unit vector's coordinates, to order one
        features, flat = self.between(root.unsqueeze(-2)).flatten(0, 2), root.flatten(0, 2)
        with_density = flat * tissues[..., :1].flatten(0, 2).sqrt()
        signal = (torch.cat([features, with_density[:, None]], 1) * scale).flatten(1).T.contiguous()
        with mixed_precision():
            correction = self.within(signal.unflatten(0, (-1, self.points)))
        root = (1 - self.blend.sum()) * flat + (self.blend[:, None] * features).sum(1) + correction.float().T / scale
        density = nn.functional.normalize(root, dim=-1).square().view_as(amplitudes)

        tissues = (tissues + self.tissues(tissues.movedim(-1, 1)).movedim(1, -1)).abs()
        return density * tissues[..., :1] * (self.points / (4 * torch.pi)), tissues[..., 1:] * FULL_VOXEL


class MVVSSphereConv(TiledMethod):
    """The method `mvvs`.

    `channels` are those of the Volterra layers between voxels, `widths` those of the spherical U-net, and `anchor` the
    base point of each window's tangent space.
    """

    label = "MVVS + SphereConv"
    order: ClassVar[int] = 2
    recipes = {
        "small": Recipe(epochs=20, batch=1, learning_rate=0.01),
        "paper": Recipe(epochs=1000, batch=4, learning_rate=0.03),
    }

    def __init__(
        self,
        size: Size,
        anchor: Anchor = "mean",
        channels: Sequence[int] | None = None,
        widths: Sequence[int] | None = None,
    ) -> None:
        super().__init__(size)
        self.network = VolterraNetwork(self.order, channels or CHANNELS[size], widths or WIDTHS[size], anchor)


class MVCSphereConv(MVVSSphereConv):
    """The method `mvc`: first-order layers between voxels."""

    label = "MVC + SphereConv"
    order = 1


class SphereConvAlone(MVVSSphereConv):
    """The method `sphereconv`: no layers between voxels."""

    label = "SphereConv"
    order = 0
