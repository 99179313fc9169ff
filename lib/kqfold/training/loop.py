"""The training loop of every network."""

import math
import time
from collections.abc import Callable, Iterable
from typing import TypedDict

import numpy as np
import torch
from tqdm import tqdm

from kqfold.clock import Stopwatch
from kqfold.errors import InputError
from kqfold.training.checkpoint import Checkpoint
from kqfold.training.feed import feed
from kqfold.training.network import Arrays, Network
from kqfold.training.precision import training_precision
from kqfold.training.recipe import Recipe

CHECKPOINT_SECONDS = 10.0  # between checkpoints at least, so that short epochs are not slowed by writing
MAX_GRADIENT_NORM = 1.0  # the usual clipping, against the odd batch with a diverged CSD fit


class Epoch(TypedDict):
    """One epoch of a training's history: its mean losses, and its time."""

    training: float
    validation: float | None
    seconds: float
    processor_seconds: float  # of all threads. Unlike `seconds`, it hardly grows when the cores are shared.


def fit(
    network: Network,
    recipe: Recipe,
    batches: Callable[[np.random.Generator], Iterable[Arrays]],
    steps: int,
    validation: Callable[[], Iterable[Arrays]] | None = None,
    checkpoint: Checkpoint | None = None,
    progress: str | None = None,
) -> list[Epoch]:
    """Train a network on its device, and leave it with the weights of its best validation epoch, else its last.

    Each epoch is seeded afresh, so a training that resumes from `checkpoint` ends as an unbroken one would.

    Args:
        network: It supplies the losses and optimisers.
        recipe: The hyperparameters.
        batches: Gives the batches of one epoch, drawing all that is random from its argument.
        steps: How many batches that is.
        validation: Gives the validation batches, the same each time.
        checkpoint: Where the state is saved as training goes, and resumed from.
        progress: The label of a progress bar, if one is wanted.

    Returns:
        The history, an entry an epoch.
    """
    optimisers = network.optimisers(recipe)
    best, history = checkpoint.restore(network, optimisers) if checkpoint else ({}, [])
    rates = [(group, group["lr"]) for optimiser in optimisers for group in optimiser.param_groups]
    saved = -math.inf
    bar = tqdm(
        desc=progress, total=recipe.epochs * steps, initial=len(history) * steps, disable=not progress, mininterval=2
    )
    for epoch in range(len(history), recipe.epochs):
        watch = Stopwatch()
        random = np.random.default_rng([recipe.seed, epoch])
        torch.manual_seed(int(random.integers(2**63)))
        network.train()
        losses = []
        with feed(batches(random), network.device) as fed, training_precision(recipe.precision, network.device):
            for step, arrays in enumerate(fed):
                factor = recipe.rate_factor((epoch + step / steps) / recipe.epochs)
                for group, rate in rates:
                    group["lr"] = rate * factor
                losses.append(take_step(network, optimisers, arrays))
                bar.update()
        training = torch.stack(losses).mean().item()
        if not math.isfinite(training):
            raise InputError(
                f"Training diverged in epoch {epoch + 1}. Lower learning_rate from {recipe.learning_rate}."
            )
        score = mean_loss(network, validation()) if validation else None
        if score is not None and score < min((past["validation"] for past in history), default=math.inf):
            best = {name: value.clone() for name, value in network.state_dict().items()}
        seconds, processor_seconds = watch.read()
        history.append(Epoch(training=training, validation=score, seconds=seconds, processor_seconds=processor_seconds))
        bar.set_postfix(training=training, validation=score, refresh=False)
        if checkpoint and time.monotonic() - saved > CHECKPOINT_SECONDS:
            checkpoint.save(network, optimisers, best, history)
            saved = time.monotonic()
    bar.close()
    if best:
        network.load_state_dict(best)
    network.eval()
    return history


def take_step(network: Network, optimisers: list[torch.optim.Optimizer], arrays: Arrays) -> torch.Tensor:
    """Step each optimiser, and return the first one's loss, still on the device."""
    values = []
    for optimiser, loss in zip(optimisers, network.losses(network.place(arrays)), strict=True):
        optimiser.zero_grad()
        loss.backward()
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
        optimiser.step()
        values.append(loss.detach())
    return values[0]


@torch.no_grad()
def mean_loss(network: Network, batches: Iterable[Arrays]) -> float:
    """The network's loss in evaluation mode, averaged over these batches."""
    network.eval()
    with feed(batches, network.device) as fed:
        return torch.stack([network.loss(network.place(arrays)) for arrays in fed]).mean().item()
