"""Time the paper's MVVS stack (1-8-16-32-32, 3 x 3 windows, 21 x 21 voxels) against its literal definition.

    python benchmarks/volterra.py [--threads N] [--keep-memory]

The reference works on all 768 points, with every window at once: it forms each member's Log, sums the Logs with one
matrix product, and leaves the gradient to autograd. It is spared what it can be: the series is separable, the tReLU
needs no Exp and Log of its own, and the mean takes the two Karcher steps that float32 needs, one differentiated.
Both sides have the same random weights and FODs. The script fails unless their outputs and gradients agree.

The reference takes gigabytes from the system at every call, and much of its time goes on page faults. `--keep-memory`
has glibc keep what is freed, on both sides, so that only the arithmetic is compared. That needs 7 GB.
"""

import argparse
import ctypes
import itertools
import statistics
import sys
import time

import numpy as np
import torch
from torch import nn

from kqfold import threads
from kqfold.layers.volterra import MVVS, windows
from kqfold.manifolds.sphere import Sphere
from kqfold.methods.fod.volterra import CHANNELS
from kqfold.sphere import healpix, sh

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
TOLERANCE = {"outputs": 1e-4, "gradients": 5e-3}  # relative; a ReLU that rounding tips over changes a gradient


def log(base, points):
    cosine = (points @ base.mT).clamp(-1, 1 - 1e-7)
    angle = cosine.acos()
    return torch.addcmul(points, -cosine, base) * (angle / angle.sin())


def exp(base, tangent):
    length = tangent.norm(dim=-1, keepdim=True)
    return torch.addcmul(length.cos() * base, torch.sinc(length / torch.pi), tangent)


def project(base, vector):
    return torch.addcmul(vector, -(vector @ base.mT), base)


class Literal(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.anchor, self.centre = layer.anchor, layer.centre
        self.gain = layer.gain * 2**0.5  # a product of two coordinates is smaller, on twice as many
        self.weight = nn.Parameter(layer.weight.detach().clone())

    def mean(self, points):
        def step(mean):
            return exp(mean, log(mean, points).mean(-2, keepdim=True))

        with torch.no_grad():
            start = step(nn.functional.normalize(points.sum(-2, keepdim=True), dim=-1))
        return step(start)

    def forward(self, field):
        points = windows(field, (3, 3), pad=True)
        anchor = self.mean(points) if self.anchor == "mean" else points[..., self.centre, None, :]
        linear, first, second = (self.weight.flatten(0, 1) @ log(anchor, points)).chunk(3, -2)
        tangent = torch.add(linear, project(anchor, first * second), alpha=self.gain)
        return exp(anchor, project(anchor, tangent.relu()))


def square_roots(points, side, seed):
    """(1, side, side, 1, points): square-root densities of FODs that vary smoothly, with noise."""
    random = np.random.default_rng(seed)
    ramp = np.linspace(-1, 1, side)
    constant, down, across = random.normal(size=(3, 45))
    fods = constant + ramp[:, None, None] * down + ramp[:, None] * across + 0.3 * random.normal(size=(side, side, 45))
    roots = torch.tensor(np.exp(fods @ sh.basis(points).T / 4), dtype=torch.float32)
    return nn.functional.normalize(roots, dim=-1)[None, :, :, None]


def measure(stack, points, side, repeats, clock):
    """Median seconds of a forward pass and of a training step, and the output and gradient."""
    field, target = square_roots(points, side, 0), square_roots(points, side, 1)
    optimiser = torch.optim.AdamW(stack.parameters(), 0, fused=True)  # all of its work, and the same weights after

    @torch.no_grad()
    def forward():
        return stack(field)

    def step():
        optimiser.zero_grad()
        (stack(field) - target).square().sum(-1).mean().backward()
        optimiser.step()
        return [weight.grad for weight in stack.parameters()]

    seconds, results = [], []
    for work in (forward, step):
        times = []
        for _ in range(repeats):
            start = clock()
            result = work()
            times.append(clock() - start)
        seconds.append(statistics.median(times))
        results.append(result)
    output = results[0][..., : len(healpix.hemisphere())] * len(points) ** 0.5
    return seconds, {"outputs": output, "gradients": torch.cat([each.flatten() for each in results[1]])}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--side", type=int, default=21)
    parser.add_argument("--keep-memory", action="store_true")
    parser.add_argument("--repeats", type=int, help="of the reference; kqfold runs five times as many")
    options = parser.parse_args()
    threads.limit(options.threads)
    if options.keep_memory:
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
    repeats = options.repeats or (3 if options.keep_memory else 1)  # the first call has still to take its memory
    clock = time.process_time if options.threads == 1 else time.perf_counter  # other work hardly moves the first
    target = " with memory kept" if options.keep_memory else " (target 15)"
    half, agree = healpix.hemisphere(), True
    for anchor in ("mean", "centre"):
        torch.manual_seed(0)
        ours = nn.Sequential()
        for given, made in itertools.pairwise((1, *CHANNELS["paper"])):
            ours.append(MVVS(Sphere(), given, made, (3, 3), anchor=anchor, activation=True, gain=len(half) ** 0.5))
            nn.init.normal_(ours[-1].weight[2], std=0.3 * (9 * given) ** -0.5)  # or the product would be zero
        literal = nn.Sequential(*map(Literal, ours))
        fast, found = measure(ours, half, options.side, 5 * repeats, clock)
        slow, expected = measure(literal, healpix.grid(), options.side, repeats, clock)
        for work, mine, theirs in zip(("forward", "training step"), fast, slow, strict=True):
            times = f"{mine * 1e3:.0f} ms against {theirs * 1e3:.0f} ms"
            print(f"MVVS stack, {anchor} anchor, {work}: {theirs / mine:.1f} times{target}, {times}")
        for name, tolerance in TOLERANCE.items():
            difference = (found[name] - expected[name]).norm() / expected[name].norm()
            print(f"{anchor}: {name} differ by {difference:.0e}")
            agree &= bool(difference < tolerance)
    if not agree:
        sys.exit(f"The answers differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
