"""Train and test one method on every split of a study."""

from collections.abc import Sequence

import numpy as np

from kqfold.clock import Stopwatch
from kqfold.methods.classify.base import Classifier
from kqfold.methods.registry import MethodSettings
from kqfold.metrics.classification import auc
from kqfold.tasks.classify.dataset import Dataset, Member, by_person, people
from kqfold.tasks.classify.settings import ClassifyStudy
from kqfold.tasks.classify.splits import Split, divide, rounds, shuffled


def train(dataset: Dataset, settings: MethodSettings, scans: np.ndarray, labels: np.ndarray, device: str) -> Classifier:
    """A fresh classifier that has seen nothing but the flagged scans."""
    classifier = Classifier.build(settings, device, **dataset.shape)
    classifier.fit(dataset.inputs(classifier.reads)[scans], labels[scans])
    return classifier


def _held_out(
    dataset: Dataset,
    members: Sequence[Member],
    settings: MethodSettings,
    splits: list[Split],
    device: str,
    explain: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each person's log odds (N,) and shares (N, T, P), from the model that never saw them. NaN if not tested."""
    labels = np.array([member.patient for member in members])
    log_odds, shares = np.full(len(labels), np.nan), np.full((len(labels), *dataset.shape.values()), np.nan)
    for split in splits:
        classifier = train(dataset, settings, split.train, labels, device)
        inputs = dataset.inputs(classifier.reads)[split.test]
        log_odds[split.test] = classifier.predict(inputs)
        if explain and classifier.reads != "covariates":
            shares[split.test] = classifier.explain(inputs)
    return by_person(members, log_odds), by_person(members, shares)


def validate(
    dataset: Dataset, study: ClassifyStudy, settings: MethodSettings, device: str = "cpu"
) -> dict[str, np.ndarray]:
    """For each scheme, log odds (rounds, N); `shares` (N, T, P) under the main one; `shuffled`, the AUCs by chance."""
    members, main = dataset.members, study.splits[0]
    result = {}
    for scheme in study.schemes:
        drawn = rounds(members, scheme, study.folds, study.repeats, study.seed)
        outcomes = [_held_out(dataset, members, settings, splits, device, scheme == main) for splits in drawn]
        if outcomes:
            result[scheme] = np.array([log_odds for log_odds, _ in outcomes])
        if scheme == main:
            result["shares"] = np.mean([shares for _, shares in outcomes], 0)

    by_chance = []
    for shuffle in range(study.shuffles):
        random = np.random.default_rng([study.seed, shuffle, 1])
        mixed = shuffled(members, random)
        log_odds, _ = _held_out(dataset, mixed, settings, divide(mixed, main, study.folds, random), device, False)
        tested = np.isfinite(log_odds)
        labels = np.array([mixed[first].patient for first in people(mixed)[0]])
        by_chance.append(auc(labels[tested], log_odds[None, tested], np.ones((1, tested.sum())))[0])
    return result | {"shuffled": np.array(by_chance)}


def time_per_scan(classifier: Classifier, inputs: np.ndarray) -> dict[str, float]:
    """Of prediction from profiles, once the kernels are loaded."""
    classifier.predict(inputs[:1])
    watch = Stopwatch()
    classifier.predict(inputs)
    return watch.per_sample(len(inputs))
