"""How far a device's answers lie from the CPU's, and how fast it trains."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from kqfold.devices.trials import Trial
from kqfold.manifolds.compiled import portable
from kqfold.training.feed import feed
from kqfold.training.loop import fit, take_step
from kqfold.training.precision import training_precision

# Relative. Rounding tips the odd ReLU over, which hardly moves a loss but does move a gradient.
TOLERANCES = {"loss": 1e-4, "gradients": 2e-2, "prediction": 1e-3}
SLIGHT = 1e-3  # of the largest gradient. One that is really zero, as a bias has before a norm, is judged against this


@dataclass(frozen=True)
class Answers:
    """What a network computes on one device, for comparison with another."""

    losses: list[np.ndarray]
    gradients: list[np.ndarray]
    predictions: list[np.ndarray]  # the network's outputs, and the method's, which may have clipped them all to zero

    @classmethod
    def of(cls, trial: Trial) -> "Answers":
        """In float32, without dropout or a network's own augmentation: random numbers differ between devices."""
        network, predictions = trial.network, []
        with network.register_forward_hook(lambda _, __, output: predictions.extend(_arrays(output))):
            predictions.append(trial.predict())
        network.train().training = False
        for module in network.modules():
            if isinstance(module, nn.modules.dropout._DropoutNd):
                module.eval()
        losses, gradients = [], []
        for loss in network.losses(network.place(next(trial.batches(1)))):
            network.zero_grad()
            loss.backward()
            losses.append(loss.detach().cpu().numpy())
            gradients += [weight.grad.cpu().numpy() for weight in network.parameters() if weight.grad is not None]
        network.eval()
        return cls(losses, gradients, predictions)


def _arrays(output: torch.Tensor | Sequence[Any]) -> list[np.ndarray]:
    if isinstance(output, torch.Tensor):
        return [output.cpu().numpy()]
    return [array for part in output if part is not None for array in _arrays(part)]


def _worst(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The largest relative difference between arrays. It is NaN if any value is, or if all are zero."""
    sizes = np.array([np.linalg.norm(array) for array in expected])
    errors = np.array([np.linalg.norm(mine - theirs) for mine, theirs in zip(found, expected, strict=True)])
    with np.errstate(invalid="ignore", divide="ignore"):
        return float((errors / np.maximum(sizes, SLIGHT * sizes.max())).max())


def differences(host: Trial, other: Trial) -> dict[str, float]:
    """Under the keys of TOLERANCES. `other` takes the host's weights, and runs no compiled kernel even on a CPU."""
    with torch.no_grad():
        # Weights that start at zero would hide the layers before them.
        for weight in host.network.parameters():
            weight.add_(0.02 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)) * (weight == 0))
    other.method.load_state(host.method.state())
    expected = Answers.of(host)
    with portable():
        found = Answers.of(other)
    return {
        "loss": _worst(found.losses, expected.losses),
        "gradients": _worst(found.gradients, expected.gradients),
        "prediction": _worst(found.predictions, expected.predictions),
    }


def epoch_seconds(trial: Trial, steps: int) -> float:
    """Of the training loop, drawing of batches included, after a step in which kernels are loaded."""
    lengths, recipe = iter((1, steps)), trial.method.recipe.model_copy(update={"epochs": 2})
    return fit(trial.network, recipe, lambda _: trial.batches(next(lengths)), steps)[1]["seconds"]


def waits(trial: Trial) -> int:
    """How often a training step makes the host wait for a CUDA device, by torch's own count."""
    network, recipe = trial.network.train(), trial.method.recipe
    optimisers = network.optimisers(recipe)
    with feed(trial.batches(2), network.device) as fed, training_precision(recipe.precision, network.device):
        first, second = fed
        take_step(network, optimisers, first)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                take_step(network, optimisers, second)
            finally:
                torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)
