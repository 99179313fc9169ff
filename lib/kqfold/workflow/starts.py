"""A method may not start from weights that have seen the people whom its study tests."""

from pathlib import Path

from kqfold.errors import InputError
from kqfold.tables import some
from kqfold.tasks.base import Part
from kqfold.tasks.people import People, seen_by
from kqfold.training.model import DESCRIPTION
from kqfold.workflow.plan import Plan


def _people(plan: Plan, study: str, *parts: Part) -> People:
    """Of the study's own cohort. One that is cross-validated trains on everyone, and tests everyone."""
    name = plan.config.studies[study].cohort
    members = plan.members(study, *parts) if study in plan.parts else [(name, scan) for scan in plan.scans[name]]
    entries = [plan.scans[name][scan] for cohort, scan in members if cohort == name]
    return People.of(name, plan.config.cohorts[name], entries)


def training_people(plan: Plan, study: str) -> People:
    return _people(plan, study, "train", "validation")


def _seen(plan: Plan, model: Path, visited: frozenset[Path] = frozenset()) -> set[str]:
    """The config speaks for a model that this run makes, whose folder may be absent or out of date."""
    for name, study in plan.config.studies.items():
        for run in study.runs:
            if model not in visited and any(model == plan.model(name, each, run.name) for each in study.conditions):
                own = set(training_people(plan, name).digests()) if run.epochs != 0 else set()
                return own | (_seen(plan, run.start, visited | {model}) if run.start else set())
    return seen_by(model) if (model / DESCRIPTION).is_file() else set()


def check_starts(plan: Plan) -> None:
    for name, study in plan.config.studies.items():
        for method in study.methods:
            if not (method.start and (seen := _seen(plan, method.start))):
                continue
            tested = [_people(plan, name, "test"), *map(plan.people, study.cohorts[1:])]
            if shared := [person for people in tested for key, person in people.digests().items() if key in seen]:
                raise InputError(
                    f"studies.{name}: {method.name} starts from {method.start}, which was trained on {some(shared)}, "
                    "whom this study tests. Test on other people, or start from another model."
                )
