"""Train and test one method of a classification study on every split, then train its final model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from kqfold.clock import Stopwatch
from kqfold.errors import InputError
from kqfold.files import atomic_path
from kqfold.methods.classify.base import Classifier
from kqfold.methods.registry import MethodSettings
from kqfold.metrics.classification import auc
from kqfold.studies.classify.dataset import Dataset, Member, by_person, people
from kqfold.studies.classify.evaluate import Results
from kqfold.studies.classify.predict import training_facts
from kqfold.studies.classify.settings import ClassifyStudy
from kqfold.studies.classify.splits import Fold, divide, rounds, shuffled
from kqfold.studies.people import People, subjects_to_record
from kqfold.tables import some
from kqfold.training.model import read_description


def fit_method(
    study: ClassifyStudy,
    dataset_file: Path,
    simulated: bool,
    outcomes_file: Path,
    model: Path,
    device: str = "cpu",
    people: People | None = None,
) -> None:
    """Test the study's one method on every split, then train the final model on the whole cohort."""
    (settings,) = study.methods
    dataset = Dataset.read(dataset_file)
    if settings.start:
        _check_start(settings.start, dataset)
    outcomes = validate(dataset, study, settings, device)
    own = np.array([not member.external for member in dataset.members])
    classifier = train(dataset, settings, own, dataset.labels, device)
    times = time_per_scan(classifier, dataset.inputs(classifier.reads))
    outcomes |= {name: np.array([seconds]) for name, seconds in times.items()}
    main = study.splits[0]
    scores = Results(study, dataset, {settings.name: outcomes}).scores(settings.name, main)
    held_out = {name: dict(zip(("value", "low", "high"), each, strict=True)) for name, each in scores.items()}
    classifier.save(
        model,
        **training_facts(dataset, own, classifier),
        least_coverage=study.least_coverage,
        simulated=simulated,
        seen_people=subjects_to_record(people, settings.start, settings.epochs != 0),
        held_out={"split": main, **held_out},
    )
    with atomic_path(outcomes_file) as scratch:
        scratch.write_bytes(save({name: np.ascontiguousarray(array) for name, array in outcomes.items()}))


def _check_start(start: Path, dataset: Dataset) -> None:
    """Weights of the right shape would load, whichever tracts they were for."""
    description = read_description(start)
    theirs = description["facts"]["tracts"], description["shape"]["positions"]
    ours = dataset.about.tracts, dataset.shape["positions"]
    if theirs != ours:
        said = [f"{positions} positions of {some(tracts, 30)}" for tracts, positions in (theirs, ours)]
        raise InputError(f"{start} reads {said[0]}, and the study has {said[1]}. Set `tracts` and `positions` to its.")


def train(dataset: Dataset, settings: MethodSettings, scans: np.ndarray, labels: np.ndarray, device: str) -> Classifier:
    """A fresh classifier that has seen nothing but the flagged scans."""
    classifier = Classifier.build(settings, device, **dataset.shape)
    classifier.fit(dataset.inputs(classifier.reads)[scans], labels[scans])
    return classifier


def _held_out(
    dataset: Dataset,
    members: Sequence[Member],
    settings: MethodSettings,
    splits: list[Fold],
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

    shuffled_aucs = []
    for shuffle in range(study.shuffles):
        random = np.random.default_rng([study.seed, shuffle, 1])
        permuted = shuffled(members, random)
        log_odds, _ = _held_out(dataset, permuted, settings, divide(permuted, main, study.folds, random), device, False)
        tested = np.isfinite(log_odds)
        labels = np.array([permuted[first].patient for first in people(permuted)[0]])
        shuffled_aucs.append(auc(labels[tested], log_odds[None, tested], np.ones((1, tested.sum())))[0])
    return result | {"shuffled": np.array(shuffled_aucs)}


def time_per_scan(classifier: Classifier, inputs: np.ndarray) -> dict[str, float]:
    """Of prediction from profiles, once the kernels are loaded."""
    classifier.predict(inputs[:1])
    watch = Stopwatch()
    classifier.predict(inputs)
    return watch.per_sample(len(inputs))
