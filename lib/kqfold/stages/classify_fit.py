"""One method of a classification study, from its dataset to its held-out decisions and its model."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save

from kqfold.errors import InputError
from kqfold.files import whole
from kqfold.tables import some
from kqfold.tasks.classify.dataset import Dataset
from kqfold.tasks.classify.predict import training_facts
from kqfold.tasks.classify.results import Results
from kqfold.tasks.classify.settings import ClassifyStudy
from kqfold.tasks.classify.validate import time_per_scan, train, validate
from kqfold.tasks.people import People, record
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
        seen_people=record(people, settings.start, settings.epochs != 0),
        held_out={"split": main, **held_out},
    )
    with whole(outcomes_file) as scratch:
        scratch.write_bytes(save({name: np.ascontiguousarray(array) for name, array in outcomes.items()}))


def _check_start(start: Path, dataset: Dataset) -> None:
    """Weights of the right shape would load, whichever tracts they were for."""
    description = read_description(start)
    theirs = description["facts"]["tracts"], description["shape"]["positions"]
    ours = dataset.about.tracts, dataset.shape["positions"]
    if theirs != ours:
        said = [f"{positions} positions of {some(tracts, 30)}" for tracts, positions in (theirs, ours)]
        raise InputError(f"{start} reads {said[0]}, and the study has {said[1]}. Set `tracts` and `positions` to its.")
