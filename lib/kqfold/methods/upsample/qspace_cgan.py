"""The q-space conditioned GAN of Ren, Kim, Dey and Gerig (2021): axial slices from b=0, T1 and T2, and no DWI."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kqfold.methods.base import check_widths
from kqfold.methods.registry import Size
from kqfold.methods.upsample.learned import LearnedUpsampler, q_coordinates
from kqfold.methods.upsample.patches import VolumePatch
from kqfold.training.network import Batch, Network
from kqfold.training.precision import mixed_precision
from kqfold.training.recipe import Recipe

ADVERSARIAL_WEIGHT = 0.01  # beside an L1 loss of weight 1; as published, 1 beside 100
BETAS = 0.5, 0.999  # Adam's, with the low momentum that is usual for a GAN
# Beside Muon, the discriminator and the generator's last layer keep Adam, at this share of the rate.
# At the full rate, or with Muon for the discriminator, the L1 loss falls more slowly.
RATE_BESIDE_MUON = 0.1
GROUP = 8  # slices generated at a time
MULTIPLE = 8  # slices are padded to a multiple of this, which both networks can halve and reflect
IMAGES, CONDITIONS = 3, 4  # b=0, T1 and T2; a direction and its b-value


@dataclass(frozen=True)
class Widths:
    """The size of the generator and the discriminator."""

    base: int
    blocks: int  # residual blocks in the encoder, and as many in the decoder
    hidden: int  # of the networks that read the condition


SIZES = {"paper": Widths(64, 4, 256), "small": Widths(8, 1, 32)}


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, padding_mode="reflect")


class _Conditioned(nn.Module):
    """Some plain convolutions and then residual pairs, each under an instance norm that the condition scales."""

    def __init__(self, plain: list[nn.Conv2d], size: Widths) -> None:
        super().__init__()
        width, self.plain = 4 * size.base, len(plain)
        convolutions = [*plain, *(_convolution(width, width, 3) for _ in range(2 * size.blocks))]
        self.convolutions = nn.ModuleList(convolutions)
        self.widths = [2 * convolution.out_channels for convolution in convolutions]
        self.styles = nn.Sequential(
            nn.Linear(CONDITIONS, size.hidden),
            nn.ReLU(),
            nn.Linear(size.hidden, size.hidden),
            nn.ReLU(),
            nn.Linear(size.hidden, sum(self.widths)),
        )

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        styles = self.styles(condition)[..., None, None].split(self.widths, 1)

        def layer(index: int, given: Tensor) -> Tensor:
            shift, scale = styles[index].chunk(2, 1)
            return torch.addcmul(shift, 1 + scale, functional.instance_norm(self.convolutions[index](given)))

        for index in range(self.plain):
            features = layer(index, features).relu()
        for index in range(self.plain, len(styles), 2):
            features = features + layer(index + 1, layer(index, features).relu())
        return features


class Generator(nn.Module):
    """Images (N, 3, X, Y) and conditions (N, 4) to the signal over the slice's mean b=0, (N, 1, X, Y)."""

    def __init__(self, size: Widths) -> None:
        super().__init__()
        steps = list(pairwise((size.base, 2 * size.base, 4 * size.base)))
        down = [_convolution(IMAGES, size.base, 7), *(_convolution(fine, coarse, 4, 2) for fine, coarse in steps)]
        self.encoder, self.decoder = _Conditioned(down, size), _Conditioned([], size)
        up = (
            nn.Sequential(nn.Upsample(scale_factor=2), _convolution(coarse, fine, 5), nn.GroupNorm(1, fine), nn.ReLU())
            for fine, coarse in reversed(steps)
        )
        self.up = nn.Sequential(*up, last := _convolution(size.base, 1, 7))
        # It starts near a typical attenuation.
        nn.init.normal_(last.weight, std=0.02 / last.weight.numel() ** 0.5)
        nn.init.constant_(last.get_parameter("bias"), 0.3)

    def forward(self, images: Tensor, condition: Tensor) -> Tensor:
        with mixed_precision():
            features = self.decoder(self.encoder(images, condition), condition)
        return self.up(features.float())


class Discriminator(nn.Module):
    """A U-Net that scores a slice as a whole and pixel by pixel. The condition enters both scores by projection."""

    def __init__(self, base: int) -> None:
        super().__init__()
        widths = [IMAGES + 1, base, 2 * base, 4 * base]
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 4, 2, 1) for fine, coarse in pairwise(widths))
        outputs = [2 * base, base, base]
        self.up = nn.ModuleList(
            nn.Conv2d(below + skipped, width, 3, padding=1)
            for below, skipped, width in zip([4 * base, *outputs], widths[-2::-1], outputs, strict=False)
        )
        self.whole, self.pixels = nn.Linear(CONDITIONS, 4 * base), nn.Linear(CONDITIONS, base)

    def forward(self, images: Tensor, signal: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        features, skipped = torch.cat([images, signal], 1), []
        for layer in self.down:
            skipped.append(features)
            features = functional.leaky_relu(layer(features), 0.2)
        whole = (features.mean((2, 3)) * self.whole(condition)).sum(1)
        for layer in self.up:
            features = torch.cat([functional.interpolate(features, scale_factor=2), skipped.pop()], 1)
            features = functional.leaky_relu(layer(features), 0.2)
        return whole, (features * self.pixels(condition)[..., None, None]).sum(1)


class GAN(Network):
    """A least-squares GAN. Checkpoints are chosen by the generator's L1 loss alone."""

    def __init__(self, size: Widths) -> None:
        super().__init__()
        self.generator, self.discriminator = Generator(size), Discriminator(size.base)

    def forward(self, batch: Batch) -> Tensor:
        images, (rows, columns) = _padded(batch["images"]), batch["images"].shape[2:]
        outputs = []
        for group in batch["conditions"].split(GROUP, 1):
            generated = self.generator(images.repeat_interleave(group.shape[1], 0), group.flatten(0, 1))
            outputs.append(generated[:, 0, :rows, :columns].unflatten(0, group.shape[:2]))
        return torch.cat(outputs, 1)[..., None] * batch["gain"]

    def loss(self, batch: Batch) -> Tensor:
        return functional.l1_loss(self(batch), batch["truth"])

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        generated = self(batch)
        self.discriminator.requires_grad_(False)
        adversarial = self._lsgan_loss(batch, generated, 1)
        self.discriminator.requires_grad_(True)
        yield functional.l1_loss(generated, batch["truth"]) + ADVERSARIAL_WEIGHT * adversarial
        yield self._lsgan_loss(batch, batch["truth"], 1) + self._lsgan_loss(batch, generated.detach(), 0)

    def optimisers(self, recipe: Recipe) -> list[torch.optim.Optimizer]:
        *hidden, last = self.generator.encoder, self.generator.decoder, *self.generator.up
        rate = RATE_BESIDE_MUON if recipe.optimiser == "muon" else 1
        return [
            self.optimiser_of(dict.fromkeys(hidden, 1.0) | {last: rate}, recipe, BETAS),
            self.optimiser_of({self.discriminator: rate}, recipe.model_copy(update={"optimiser": "adam"}), BETAS),
        ]

    def _lsgan_loss(self, batch: Batch, signal: Tensor, label: float) -> Tensor:
        """The discriminator's squared error against a label, 1 for real, on the one target of each example."""
        scores = self.discriminator(_padded(batch["images"]), _padded(signal[..., 0]), batch["conditions"][:, 0])
        return torch.stack([(score - label).square().mean() for score in scores]).mean()


def _padded(slices: Tensor) -> Tensor:
    rows, columns = slices.shape[2:]
    return functional.pad(slices, (0, -columns % MULTIPLE, 0, -rows % MULTIPLE))


class QSpaceCGAN(LearnedUpsampler):
    """It reads no diffusion-weighted volume, so it predicts the same from any number of them."""

    label = "Q-space CGAN"
    recipes: ClassVar = {
        "small": Recipe(
            epochs=10, batch=2, learning_rate=3e-3, optimiser="muon", weight_decay=0.1, precision="float32"
        ),
        "paper": Recipe(epochs=1000, batch=8, learning_rate=5e-5, weight_decay=1e-4, schedule="constant"),
    }
    structural = True
    halo = 0
    example_targets = 1
    network: GAN

    def __init__(self, size: Size, widths: Sequence[int] | None = None) -> None:
        """`widths` are those of the first convolution and of the networks that read the condition."""
        super().__init__(size)
        own = SIZES[size]
        check_widths(widths := widths or (own.base, own.hidden), range(2, 3))
        self.network = GAN(Widths(widths[0], own.blocks, widths[1]))

    @property
    def weight_count(self) -> int:
        """The generator's: the discriminator takes no part in a prediction."""
        return sum(parameter.numel() for parameter in self.network.generator.parameters())

    def window(self, extent: np.ndarray, side: int) -> np.ndarray:
        return np.array([*extent[:2], 1])

    def arrays(self, patch: VolumePatch) -> dict[str, np.ndarray]:
        assert patch.structural is not None
        # The scan's unit of intensity comes from its weighted volumes, and cancels here.
        level = max(patch.b0.sum() / max(patch.mask.sum(), 1), 1e-12)
        images = np.concatenate([patch.b0[None] / (2 * level), patch.structural])[..., 0]
        return {
            "images": images.astype(np.float32),
            "gain": (level * patch.mask[None]).astype(np.float32),
            "conditions": q_coordinates(patch.targets),
        }
