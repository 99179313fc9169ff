"""Time the published PCCNN beside the `dmri-pcconv` package, on the same weights and patch.

    python benchmarks/pcconv.py [--threads N]

Each measurement runs in a process of its own, so that the peak memory is its own.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from torch import Tensor, nn

from kqfold.layers.pcconv import PCConv
from kqfold.layers.qspace import Embedding, QPoints
from kqfold.methods.upsample.backbone import SIZES, Backbone, Geometry
from kqfold.threads import limit

TOLERANCE = 1e-2  # of the output's SD: its highest frequencies magnify rounding

# The package's names for our parameters.
RENAMED = {
    "pcconv_in.": "first.",
    "in_blocks.": "input_blocks.",
    "pcconv_mid.": "middle.",
    "out_blocks.0.": "bridge.",
    **{f"out_blocks.{index + 1}.": f"target_blocks.{index}." for index in range(4)},
    "pcconv_out1.": "head.",
    "pcconv_out2.": "last.",
    "pcconv1.": "pointwise.",
    "pcconv3.": "factorised.",
    "weight_net.": "hypernetwork.",
    "weightnet.": "hypernetwork.",
    "feature_layer.": "mix.",
}


class Case:
    """A random patch, and a published network whose every layer has an output of unit size.

    At its own initialisation the network puts out about 1e-4, so any two would agree to 1e-4.
    """

    def __init__(self, shape: tuple[int, ...], inputs: int, targets: int, dtype: torch.dtype, bv: bool = False) -> None:
        torch.manual_seed(0)
        # The package takes a q-space point as its direction times b/1000.
        self.q_in = nn.functional.normalize(torch.randn(1, inputs, 3, dtype=dtype), dim=-1)
        self.q_out = 2.5 * nn.functional.normalize(torch.randn(1, targets, 3, dtype=dtype), dim=-1)
        points = [QPoints(q / q.norm(dim=-1, keepdim=True), 1000 * q.norm(dim=-1)) for q in (self.q_in, self.q_out)]
        unused = torch.ones(1, 3, dtype=dtype)
        self.geometry = Geometry(points[0], points[1], unused, unused, unused)
        self.signal = torch.randn(1, inputs, *shape, dtype=dtype)
        self.network = Backbone(SIZES["paper"], Embedding(mended=False, bv=bv)).to(dtype)

        def rescale(layer: PCConv, _: object, output: Tensor) -> Tensor:
            layer.mix.weight.div_(output.std())
            layer.mix.bias.normal_(std=0.1)
            return output / output.std() + layer.mix.bias.view(-1, 1, 1, 1, 1)

        hooks = [m.register_forward_hook(rescale) for m in self.network.modules() if isinstance(m, PCConv)]
        with torch.no_grad():
            self.ours()
        for hook in hooks:
            hook.remove()

    def ours(self) -> Tensor:
        return self.network(self.signal[:, None], self.geometry)

    def copy_into(self, reference: nn.Module) -> nn.Module:
        weights = dict(self.network.named_parameters())
        for name, parameter in reference.to(self.signal.dtype).named_parameters():
            for theirs, ours in RENAMED.items():
                name = name.replace(theirs, ours)
            parameter.data = weights.pop(name if name in weights else name.replace(".bias", ".mix.bias")).data.clone()
        assert not weights
        return reference

    def theirs(self, reference: nn.Module) -> Tensor:
        return reference(self.signal.movedim(1, -1), self.q_in, self.q_out).movedim(-1, 1)


def measure(package: str, side: int, train: bool, threads: int) -> tuple[float, float, list[float]]:
    """Seconds, peak GB and the output. Ours is the median of five runs; theirs runs once."""
    limit(threads)
    clock = time.process_time if threads == 1 else time.perf_counter  # other work hardly moves the first
    case = Case((side,) * 3, 20, 10, torch.float32)
    network: nn.Module = case.network
    if package == "dmri-pcconv":
        from dmri_pcconv.core.model.pccnn import PCCNN

        network = case.copy_into(PCCNN())
    optimiser = torch.optim.AdamW(network.parameters())
    times = []
    for _ in range(5 if package == "kqfold" else 1):
        start = clock()
        with torch.set_grad_enabled(train):
            output = case.ours() if package == "kqfold" else case.theirs(network)
        if train:
            optimiser.zero_grad()
            output.abs().mean().backward()
            optimiser.step()
        times.append(clock() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return sorted(times)[len(times) // 2], peak, output.flatten().tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--train-side", type=int, help="also time a training step, on a patch of this side")
    arguments = parser.parse_args()
    print(f"PCCNN, 20 to 10 directions, float32, {arguments.threads} threads")
    for work, side in [("forward", 10), *[("training step", arguments.train_side)] * bool(arguments.train_side)]:
        results = []
        for package in ("dmri-pcconv", "kqfold"):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                results.append(pool.submit(measure, package, side, work != "forward", arguments.threads).result())
            print(f"{work}, {side}^3 voxels, {package}: {results[-1][0]:.3f} s, peak {results[-1][1]:.2f} GB")
        print(f"PCCNN, {work}: {results[0][0] / results[1][0]:.1f} times{' (target 60)' * (work == 'forward')}")
        if work == "forward":
            theirs, ours = (torch.tensor(result[2]) for result in results)
            print(f"largest difference {(theirs - ours).abs().max():.1e}, in an output of SD {theirs.std():.2f}")
            if not (theirs - ours).norm() < TOLERANCE * (theirs - theirs.mean()).norm():
                sys.exit(f"The answers differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
