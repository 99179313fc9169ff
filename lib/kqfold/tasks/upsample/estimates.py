"""Training data for the methods that give FODs or NODDI maps: what they read of short scans, and what is wanted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kqfold.methods.upsample.estimator import Estimator
from kqfold.methods.upsample.patches import Layout
from kqfold.tasks.upsample.store import Stored


@dataclass(frozen=True)
class Estimates:
    """Batches for one method, from scans whose `extra` folder has `features` and `fitted`."""

    method: Estimator
    scans: Sequence[Stored]

    def batches(self, random: np.random.Generator, steps: int) -> Iterator[dict[str, np.ndarray]]:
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
