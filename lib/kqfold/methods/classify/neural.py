"""What the networks share: their loss, their batches, and how a decision is traced to its inputs."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from kqfold.methods.classify.base import Classifier, balancing_weights
from kqfold.methods.registry import Size
from kqfold.training.loop import fit
from kqfold.training.network import Arrays, Batch, Network
from kqfold.training.recipe import Recipe

SCANS_AT_ONCE = 16  # in prediction, to bound memory
SMALL_LAYER_RATE = 10  # times the head's learning rate
PATH_STEPS = 12  # Gauss-Legendre nodes, with which the integrated gradients add up to within a few per cent


class ScoreNetwork(Network):
    """`forward` takes inputs (B, T, P, ...) to log odds (B,)."""

    def loss(self, batch: Batch) -> Tensor:
        return binary_cross_entropy_with_logits(self(batch["inputs"]), batch["labels"], batch["weights"])


class LayersAndHead(ScoreNetwork):
    """Manifold layers under a dense head with two outputs.

    On a few dozen scans the head can overfit before the layers have found anything. At the small size
    the layers therefore learn faster than the head.
    """

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.layers, self.head = nn.Sequential(), nn.Sequential()
        self.layer_rate = SMALL_LAYER_RATE if size == "small" else 1

    def score(self, field: Tensor) -> Tensor:
        """(B,) log odds: the difference between the head's two logits."""
        return self.head(self.layers(field)).diff()[:, 0]

    def optimisers(self, recipe: Recipe) -> list[torch.optim.Optimizer]:
        return [self.optimiser_of({self.layers: self.layer_rate, self.head: 1}, recipe)]


class NeuralClassifier(Classifier):
    """Trains for its recipe's epochs and keeps the last weights: a small cohort can spare no one for validation."""

    network: ScoreNetwork

    def learn(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        steps = math.ceil(len(labels) / self.recipe.batch)
        if any(isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) for module in self.network.modules()):
            steps = min(steps, len(labels) // 2)  # a batch norm needs two scans
        targets, weights = labels.astype(np.float32), balancing_weights(labels).astype(np.float32)

        def batches(random: np.random.Generator) -> Iterator[Arrays]:
            for chosen in np.array_split(random.permutation(len(labels)), steps):
                yield {"inputs": inputs[chosen], "labels": targets[chosen], "weights": weights[chosen]}

        self.facts["history"] = fit(self.network, self.recipe, batches, steps)

    def _placed(self, inputs: np.ndarray) -> tuple[Tensor, ...]:
        return torch.from_numpy(inputs).to(self.network.device).split(SCANS_AT_ONCE)

    @torch.no_grad()
    def log_odds(self, inputs: np.ndarray) -> np.ndarray:
        return torch.cat([self.network(part) for part in self._placed(inputs)]).cpu().double().numpy()

    def shares(self, inputs: np.ndarray) -> np.ndarray:
        """Integrated gradients from the typical scan. The straight path stays among valid tensors, and valid ODFs."""
        (typical,) = self._placed(self.typical[None])
        nodes, weights = np.polynomial.legendre.leggauss(PATH_STEPS)
        parts = []
        for part in self._placed(inputs):
            slope = torch.zeros_like(part)
            for node, weight in zip(nodes.tolist(), weights.tolist(), strict=True):
                between = typical.lerp(part, (node + 1) / 2).requires_grad_()
                slope += weight / 2 * torch.autograd.grad(self.network(between).sum(), between)[0]
            parts.append((slope * (part - typical)).flatten(3).sum(-1))
        return torch.cat(parts).cpu().numpy()
