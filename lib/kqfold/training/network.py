"""What the training loop asks of a network."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from kqfold.errors import InputError
from kqfold.training.muon import Muon
from kqfold.training.recipe import Recipe

Batch = Mapping[str, Tensor]
Arrays = Mapping[str, np.ndarray | Tensor]
DENSE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.LSTM)


class Network(nn.Module):
    """Subclasses define `loss`. One with several optimisers, such as a GAN, also overrides the next two."""

    def loss(self, batch: Batch) -> Tensor:
        """What is minimised, and what chooses the checkpoint on validation data."""
        raise NotImplementedError

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        """One loss for each optimiser. Each optimiser steps before the next loss is asked for."""
        yield self.loss(batch)

    def optimisers(self, recipe: Recipe) -> list[torch.optim.Optimizer]:
        """The optimisers that each step takes in turn. By default there is one, for all the weights."""
        return [self.optimiser_of({self: 1}, recipe)]

    def optimiser_of(
        self, rate_factors: Mapping[nn.Module, float], recipe: Recipe, betas: tuple[float, float] = (0.9, 0.999)
    ) -> torch.optim.Optimizer:
        """The recipe's optimiser for these parts, each at its multiple of the learning rate. `betas` are Adam's."""
        groups = [
            {"params": [*part.parameters()], "lr": factor * recipe.learning_rate}
            for part, factor in rate_factors.items()
        ]
        if recipe.optimiser == "muon":
            return Muon(groups, self.muon_weights(), recipe.weight_decay)
        # With no weight decay, AdamW is Adam.
        return torch.optim.AdamW(groups, betas=betas, weight_decay=recipe.weight_decay, fused=True)

    def muon_weights(self) -> list[Tensor]:
        """The weights whose steps Muon orthogonalises: those of dense layers with several inputs and outputs."""
        weights = (weight for layer in self.modules() if isinstance(layer, DENSE) for weight in layer.parameters())
        return [weight for weight in weights if weight.ndim > 1 and min(weight.flatten(1).shape) > 1]

    @property
    def device(self) -> torch.device:
        """Where the weights lie."""
        return next(self.parameters()).device

    def place(self, arrays: Arrays) -> Batch:
        """The arrays as tensors on this network's device."""
        device = self.device
        return {key: torch.as_tensor(array).to(device, non_blocking=True) for key, array in arrays.items()}


def find_device(name: str) -> torch.device:
    """The device, if it is there. A card is also held to true float32, so that a model answers as on a CPU."""
    if not (match := re.fullmatch(r"cpu|(cuda)(?::(0|[1-9][0-9]*))?", name)):
        raise InputError(f"The device {name!r} is not cpu, cuda or cuda:N.")
    found = torch.cuda.device_count() if match[1] and torch.cuda.is_available() else 0
    if match[1] and int(match[2] or 0) >= found:
        raise InputError(f"The device is {name}, but torch {torch.__version__} finds {found} CUDA devices. Use cpu.")
    if match[1]:
        torch.backends.cudnn.allow_tf32 = False  # by default, convolutions keep 10 bits
    return torch.device(name)
