"""Something for each network to learn from and to predict, through its task's own batches, from one simulated slab."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from kqfold.files import write_arrays
from kqfold.methods.base import Method
from kqfold.methods.classify.base import Classifier
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan, normalised_csd
from kqfold.methods.registry import METHODS, MethodSettings
from kqfold.methods.upsample.estimator import Estimator
from kqfold.methods.upsample.features import FEATURES
from kqfold.methods.upsample.learned import LearnedUpsampler
from kqfold.physics.noddi import MAPS
from kqfold.physics.responses import estimate_responses
from kqfold.physics.scheme import Scheme
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.sphere import sh
from kqfold.studies.fod.batches import Batches, Example
from kqfold.studies.fod.dataset import Slab, Target
from kqfold.studies.fod.prepare import undersample
from kqfold.studies.upsample.batches import EstimatorBatches, SignalBatches, training_conditions
from kqfold.studies.upsample.dataset import StoredScan, write_stored
from kqfold.studies.upsample.protocol import DirectionSubset, TrainingProtocol
from kqfold.training.network import Arrays, Network

VOXEL = 6.0  # mm: whole slices are then little larger than a patch
VOLUMES = {0: 2, 1000: 24, 2500: 24}
SHORT = DirectionSubset("single-shell", 1000, 10)
PROFILE = 12, 26  # tracts and positions


@dataclass(frozen=True)
class Trial:
    """A method, with batches to train it on and a prediction to make."""

    method: Method
    batches: Callable[[int], Iterator[Arrays]]  # this many, the same each time
    predict: Callable[[], np.ndarray]

    @property
    def network(self) -> Network:
        """The method's network."""
        assert self.method.network is not None
        return self.method.network


def networks() -> list[tuple[str, str]]:
    """The task and name of every listed method that can be trained."""
    return [
        (task, name) for task, names in METHODS.items() for name in names if Method.for_task(task).find(name).recipes
    ]


def _random() -> np.random.Generator:
    return np.random.default_rng(0)


class Trials:
    """Files go in `folder`, as training reads its examples from disk."""

    def __init__(self, folder: Path, slices: int) -> None:
        self.folder = folder
        subject = simulate(brain_grid(VOXEL, slices), make_gradients(VOLUMES), seed=0)
        mask, grid = subject.anatomy.mask, subject.anatomy.grid
        centre = tuple(size // 2 for size in mask.shape)
        self.slab = Slab(subject.dense, mask, True, grid, subject.gradients, 2, range(slices), centre)
        self.scan = subject.scan
        self.responses = estimate_responses(self.scan)
        self.tissues = normalised_csd(self.scan, self.responses)[0]

    def make(self, task: str, settings: MethodSettings, device: str) -> Trial:
        """A fresh method on the device, with whatever it takes from its training data before the first step."""
        return {"fod": self._fod, "classify": self._classify, "upsample": self._upsample}[task](settings, device)

    @cached_property
    def _example(self) -> Example:
        short, target, mask = self.folder / "short", self.folder / "target", self.scan.mask
        undersample(self.slab, Scheme(rate=0.2, masks="per-volume"), self.responses).write(short)
        Target(self.scan.unmask(self.tissues), mask.astype("f4"), mask, np.array(self.slab.centre)).write(target)
        return short, target

    def _fod(self, settings: MethodSettings, device: str) -> Trial:
        short = ShortScan.read(self._example[0])
        method = FodMethod.build(settings, device, **FodMethod.find(settings.method).shape_for(short))

        def batches(steps: int) -> Iterator[dict[str, np.ndarray]]:
            return Batches(method, [self._example], steps * method.recipe.batch, patch_only=False)(_random())

        method.calibrate(batches(1))
        return Trial(method, batches, lambda: method.predict(short)[:, : sh.COEFFICIENTS])

    def _classify(self, settings: MethodSettings, device: str) -> Trial:
        once = settings.model_copy(update={"epochs": 1})
        method = Classifier.build(once, device, tracts=PROFILE[0], positions=PROFILE[1])
        count, random = method.recipe.batch, _random()
        if method.reads == "odfs":
            inputs = 0.28 * np.eye(1, sh.COEFFICIENTS) + 0.01 * random.normal(size=(count, *PROFILE, sh.COEFFICIENTS))
        else:
            roots = np.diag([1.1, 0.7, 0.7]) + 0.1 * random.normal(size=(count, *PROFILE, 3, 3))
            inputs = roots @ roots.mT
        inputs, labels = inputs.astype("f4"), np.arange(count) % 2 == 1
        method.fit(inputs, labels)
        batch = {"inputs": inputs, "labels": labels.astype("f4"), "weights": np.ones(count, "f4")}
        return Trial(method, lambda steps: itertools.repeat(batch, steps), lambda: method.predict(inputs))

    def _stored(self, gives: str) -> StoredScan:
        """The scan, with what a method that gives this needs. Only agreement matters, so some of that is noise."""
        folder, extra, voxels = self.folder / "stored", self.folder / gives, len(self.tissues)
        if not folder.exists():
            write_stored(folder, self.scan)
        if not extra.exists():
            arrays = {"structural": _random().random((voxels, 2), "f4")}
            if gives in FEATURES:
                arrays["features"] = FEATURES[gives](self.scan.select(SHORT.split(self.scan.gradients)[0]))[None]
                noise = _random().random((voxels, len(MAPS)), "f4")
                arrays["fitted"] = self.tissues[:, : sh.COEFFICIENTS] if gives == "fods" else noise
            write_arrays(extra, **arrays)
        return StoredScan.read(folder, extra)

    def _upsample(self, settings: MethodSettings, device: str) -> Trial:
        method, protocol = LearnedUpsampler.build(settings, device), TrainingProtocol(train_directions=(10, 10))
        stored = self._stored(method.gives)
        method.facts["experience"] = training_conditions([stored], protocol)
        measured, wanted = SHORT.split(stored.gradients)
        short = stored.scan(method.structural).select(measured)
        region = np.zeros_like(short.mask)
        region[tuple(slice(size // 2 - 1, size // 2 + 1) for size in region.shape)] = True
        region &= short.mask
        if isinstance(method, Estimator):
            estimates = EstimatorBatches(method, [stored])
            method.calibrate(estimates.batches(_random(), 1))
            return Trial(
                method, lambda steps: estimates.batches(_random(), steps), lambda: method.estimate(short, region)
            )
        examples, targets = SignalBatches(method, [stored], protocol), stored.gradients.select(wanted)
        return Trial(
            method, lambda steps: examples.batches(_random(), steps), lambda: method.predict(short, targets, region)
        )
