"""Time a training step of MVVS-Net and MVC-Net against the same networks on torch.linalg.eigh.

The reference is written to be quick: one decomposition for each matrix function, Cholesky whitening shared by a
window, and a mean of only two Karcher steps, of which one is differentiated. The tensors are random, 12 x 26 a scan.
"""

import argparse
import statistics
import sys

import numpy as np
import torch

from kqfold import threads
from kqfold.layers.volterra import MVC, MVVS
from kqfold.manifolds.base import Manifold
from kqfold.manifolds.spd import SPD
from kqfold.methods.classify.mvc_net import LONGEST_STEP, VolterraNetwork
from kqfold.training.loop import fit
from kqfold.training.recipe import Recipe

TOLERANCE = 1e-2  # relative: the reference's mean stops short


class Spectral(torch.autograd.Function):
    """f of a symmetric matrix. Autograd's own gradient of eigh is NaN at the equal eigenvalues that a ReLU makes."""

    @staticmethod
    def forward(ctx, matrices, function, derivative):
        values, vectors = torch.linalg.eigh(matrices)
        ctx.save_for_backward(values, vectors, function(values), derivative(values))
        return (vectors * function(values).unsqueeze(-2)) @ vectors.mT

    @staticmethod
    def backward(ctx, gradient):
        values, vectors, results, slopes = (each.unsqueeze(-1) for each in ctx.saved_tensors)
        vectors, gaps = vectors[..., 0], values - values.mT
        divided = torch.where(gaps.abs() < 1e-3, (slopes + slopes.mT) / 2, (results - results.mT) / gaps)
        return vectors @ (divided * (vectors.mT @ gradient @ vectors)) @ vectors.mT, None, None


def whiten(base, matrices):
    factor = torch.linalg.cholesky(base)
    inverse = torch.linalg.inv(factor)
    return factor, inverse @ matrices @ inverse.mT


class EighSPD(Manifold):
    ndim = 2

    def exp(self, base, tangent):
        factor, step = whiten(base, tangent)
        step = step * (1 + (step.square().sum((-2, -1), keepdim=True) / LONGEST_STEP**2) ** 2) ** -0.25
        return factor @ Spectral.apply(step, torch.exp, torch.exp) @ factor.mT

    def log(self, base, point):
        factor, whitened = whiten(base, point)
        return factor @ Spectral.apply(whitened, torch.log, torch.reciprocal) @ factor.mT

    def dist(self, first, second):
        return torch.linalg.eigvalsh(whiten(first, second)[1]).log().norm(dim=-1)

    def project(self, base, vector):
        return (vector + vector.mT) / 2

    def weighted_logs(self, base, points, weights):
        factor, whitened = whiten(base.unsqueeze(-3), points)
        logs = Spectral.apply(whitened, torch.log, torch.reciprocal)
        return factor @ (weights @ logs.flatten(-2)).unflatten(-1, (3, 3)) @ factor.mT

    def mean(self, points):
        equal = points.new_full((1, points.shape[-3]), 1 / points.shape[-3])

        def step(mean):
            return self.exp(mean, self.weighted_logs(mean, points, equal).squeeze(-3))

        with torch.no_grad():
            start = step(points.mean(-3))
        return step(start)


def step_seconds(network, batch, steps):
    """The median over single steps of the product's own training loop, less the first."""
    recipe = Recipe(epochs=steps + 1, batch=len(batch["labels"]), learning_rate=0.005)
    # On one thread the processor's time is the elapsed time, less what other work took.
    clock = "processor_seconds" if network.device.type == "cpu" and threads.available() == 1 else "seconds"
    return statistics.median(epoch[clock] for epoch in fit(network, recipe, lambda _: [batch], 1)[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    threads.limit(options.threads)
    roots = np.diag([1.1, 0.7, 0.7]) + 0.1 * np.random.default_rng(0).normal(size=(options.batch, 12, 26, 3, 3))
    batch = {
        "inputs": torch.tensor(roots @ roots.mT, dtype=torch.float32, device=options.device),
        "labels": torch.arange(options.batch) % 2.0,
        "weights": torch.ones(options.batch),
    }
    for layer in (MVVS, MVC):
        outputs, seconds = [], []
        for manifold in (SPD(LONGEST_STEP), EighSPD()):
            torch.manual_seed(0)
            network = VolterraNetwork(manifold, layer, "paper", 12, 26, "mean").to(options.device)
            outputs.append(network.layers(batch["inputs"].transpose(1, 2)).detach())
            seconds.append(step_seconds(network, batch, options.steps))
        difference = (outputs[0] - outputs[1]).norm() / outputs[1].norm()
        print(
            f"SPD {layer.__name__}-Net, training step: {seconds[1] / seconds[0]:.1f} times"
            f"{' (target 10)' * (layer is MVVS)}, {seconds[0] * 1e3:.1f} ms against {seconds[1] * 1e3:.0f} ms "
            f"for a batch of {options.batch}; last layers differ by {difference:.0e}"
        )
        if not difference < TOLERANCE:
            sys.exit(f"The answers differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
