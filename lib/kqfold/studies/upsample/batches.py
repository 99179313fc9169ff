"""Training batches of an upsample study, drawn afresh from the stored scans at every step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kqfold.methods.upsample.estimator import Estimator
from kqfold.methods.upsample.learned import LearnedUpsampler, TrainingConditions
from kqfold.methods.upsample.patches import Layout, Normalisation
from kqfold.sphere.spread import spread_subset
from kqfold.studies.upsample.dataset import StoredScan
from kqfold.studies.upsample.protocol import TrainingProtocol, find_shell, target_shells

POOL_SHARE = 0.8  # of a shell, from which a subset is chosen; all of it would give few different subsets
DISCONNECTED_SHARE = 0.2  # of examples, whose slices along one axis are treated as lying far apart
STRIDED_SHARE = 0.3  # of examples, which take every second voxel, as if the anatomy were finer


def training_conditions(scans: Sequence[StoredScan], protocol: TrainingProtocol) -> TrainingConditions:
    """What a model that is trained on these scans will have seen, and how it scales intensities."""
    pairs: set[tuple[float, float]] = set()
    levels: dict[float, list[float]] = {}
    for scan in scans:
        table, sample = scan.gradients, scan.array("sample")
        shells = table.shells.round(-1)
        scales = [Normalisation().scale(sample[:, table.shell == shell]) for shell in range(len(shells))]
        for b in protocol.input_shells:
            source = find_shell(table, b, protocol.train_directions[1])
            for mode in protocol.modes:
                pairs |= {(shells[source], shells[target]) for target in target_shells(table, source, mode)}
        for shell, scale in zip(shells[1:], scales[1:], strict=True):
            levels.setdefault(shell, []).append(scale / scales[source])
    sizes = [float(np.cbrt(scan.grid.voxel_size.prod())) for scan in scans]
    return TrainingConditions(
        shell_pairs=tuple(sorted(pairs)),
        directions=protocol.train_directions,
        patch=protocol.patch,
        voxel_size=(min(sizes), max(sizes)),
        normalisation=Normalisation(
            shells=tuple(sorted(levels)), levels=tuple(float(np.mean(levels[b])) for b in sorted(levels))
        ),
    )


@dataclass(frozen=True)
class SignalBatches:
    """Batches for a method that predicts the signal. Each example has its own patch, input directions and targets."""

    method: LearnedUpsampler
    scans: Sequence[StoredScan]
    protocol: TrainingProtocol

    def batches(self, random: np.random.Generator, steps: int) -> Iterator[dict[str, np.ndarray]]:
        """`steps` batches of the method's `arrays`, with `truth` (B, T, X, Y, Z) in the scan's unit of intensity."""
        # The examples of a batch must have one shape, whichever scans they come from.
        shape = self.method.window(np.min([scan.extent for scan in self.scans], axis=0), self.protocol.patch)
        for _ in range(steps):
            count = int(random.integers(*self.protocol.train_directions, endpoint=True))
            examples = [self._example(random, shape, count) for _ in range(self.method.recipe.batch)]
            yield {key: np.stack([example[key] for example in examples]) for key in examples[0]}

    def _example(self, random: np.random.Generator, shape: np.ndarray, count: int) -> dict[str, np.ndarray]:
        scan = self.scans[int(random.integers(len(self.scans)))]
        table, protocol = scan.gradients, self.protocol
        source = find_shell(table, random.choice(protocol.input_shells), count)
        pool = random.permutation(np.flatnonzero(table.shell == source))
        pool = pool[: max(count, round(POOL_SHARE * len(pool)))]
        inputs = pool[spread_subset(table.directions[pool], count)]
        measured = np.r_[random.choice(np.flatnonzero(table.b0)), inputs]
        target = random.choice(target_shells(table, source, protocol.modes[random.integers(len(protocol.modes))]))
        unused = np.setdiff1d(np.flatnonzero(table.shell == target), inputs)
        targets = random.choice(unused, self.method.example_targets, replace=len(unused) < self.method.example_targets)

        disconnected = np.arange(3) == random.integers(3) if random.random() < DISCONNECTED_SHARE else np.False_
        layout = Layout(scan.array("rows"), scan.connected & ~disconnected)
        strides = np.where(2 * shape <= layout.rows.shape, 1 + (random.random() < STRIDED_SHARE), 1)
        box = scan.random_box(random, shape, strides)
        scale = self.method.conditions.normalisation.scale(scan.array("sample")[:, inputs])
        volumes = layout.cut(scan.array("signal"), box, measured) / scale
        structural = scan.array("structural") if self.method.structural else None
        patch = layout.patch(volumes, box, table.select(measured), table.select(targets), structural)
        # Half of the examples are made noisier, so that the network learns to estimate the noise for itself.
        noise = random.standard_normal((count + 1, *shape), np.float32) * patch.mask
        noise *= max(random.uniform(-1, 1), 0) * protocol.extra_noise
        patch = replace(patch, b0=np.abs(patch.b0 + noise[0]), signal=np.abs(patch.signal + noise[1:]))
        truth = layout.cut(scan.truth(), box, targets) / scale
        return self.method.arrays(patch) | {"truth": truth}


@dataclass(frozen=True)
class EstimatorBatches:
    """SignalBatches for one method, from scans whose `extra` folder has `features` and `fitted`."""

    method: Estimator
    scans: Sequence[StoredScan]

    def batches(self, random: np.random.Generator, steps: int) -> Iterator[dict[str, np.ndarray]]:
        """`steps` batches of `features` and `truth` (B, X, Y, Z, C), and the loss's `weight` (B, X, Y, Z)."""
        shape = np.min([scan.extent for scan in self.scans], axis=0).clip(max=self.method.sides[self.method.size])
        for _ in range(steps):
            examples = [self._example(random, shape) for _ in range(self.method.recipe.batch)]
            yield {key: np.stack([example[key] for example in examples]) for key in examples[0]}

    def _example(self, random: np.random.Generator, shape: np.ndarray) -> dict[str, np.ndarray]:
        scan = self.scans[int(random.integers(len(self.scans)))]
        layout, features = Layout(scan.array("rows"), scan.connected), scan.array("features")
        box = scan.random_box(random, shape)
        return {
            "features": layout.block(features[random.integers(len(features))], box, self.method.halo),
            "truth": layout.block(scan.array("fitted"), box),
            "weight": (layout.rows[box] >= 0).astype(np.float32),
        }
