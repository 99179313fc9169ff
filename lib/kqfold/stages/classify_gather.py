"""A classification study's dataset, from its cohorts' profiles."""

import sys
from collections.abc import Sequence
from pathlib import Path

from kqfold.tasks.classify.confounds import alarm
from kqfold.tasks.classify.extracted import Extraction
from kqfold.tasks.classify.gather import gather
from kqfold.tasks.classify.settings import ClassifyStudy


def gather_dataset(study: ClassifyStudy, cohorts: Sequence[Extraction], out: Path) -> None:
    """`cohorts` are the study's own, then any test cohort."""
    dataset = gather(study, *(cohort.read() for cohort in cohorts))
    for note in filter(None, [alarm(dataset), *dataset.about.notes]):
        print(note, file=sys.stderr)
    dataset.write(out)
