"""What the classification rules need of the plan."""

from pathlib import Path
from typing import Any

from kqfold.bundles.settings import Tracking
from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings
from kqfold.studies.classify.labels import find_tracts, read_labels
from kqfold.studies.classify.settings import ClassifyStudy, stored_extraction
from kqfold.tracts.settings import TRACTS, Atlas
from kqfold.training.model import read_description
from kqfold.workflow.plan import Plan


def compared_methods(plan: Plan) -> dict[str, dict[str, MethodSettings]]:
    """Each classification study's methods by name. Refuses, before any job runs, what a cohort can't serve."""
    compared, key = {}, ""
    try:
        for name, study in plan.config.studies.items():
            if isinstance(study, ClassifyStudy):
                key = f"studies.{name}"
                compared[name] = _methods(plan, study)
        for name, applied in plan.applied.items():
            if applied.task == "classify":
                key = f"apply.{name}"
                _check_application(plan, name)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    return compared


def _methods(plan: Plan, study: ClassifyStudy) -> dict[str, MethodSettings]:
    entries = list(plan.scans[study.cohort].values())
    methods = study.compared(entries)
    if study.test_cohort:
        controls = read_labels(entries, study.label, study.patients, study.controls).controls
        try:
            read_labels(list(plan.scans[study.test_cohort].values()), study.label, study.patients, controls)
        except InputError as error:
            raise InputError(f"the test cohort {study.test_cohort} needs both labels: {error}") from None
        plan.check_apart(study.cohorts)
    for cohort in study.cohorts:
        plan.check_atlas(study.extraction, cohort)
    if study.bundles and plan.find_model(study.bundles.model).task != "fod":
        raise InputError("bundles are tracked on an fod model's output. Name another model under bundles.")
    if plan.images(study.cohort) and not study.bundles:
        find_tracts(study.tracts or (), TRACTS)
    elif on_odfs := [method.method for method in methods if study.record(method).reads == "odfs"]:
        raise InputError(f"{on_odfs[0]} reads ODFs, and cohort {study.cohort} has only tensors. Remove that method.")
    return {method.name: method for method in methods}


def _trained_by(plan: Plan, application: str) -> ClassifyStudy | None:
    study = plan.config.studies.get(str(plan.config.apply[application].model).partition("/")[0])
    return study if isinstance(study, ClassifyStudy) else None


def _facts(plan: Plan, application: str) -> dict[str, Any]:
    return read_description(Path(str(plan.config.apply[application].model)))["facts"]


def _reads_scans(facts: dict[str, Any]) -> bool:
    return "bundle_settings" in facts or set(facts["tracts"]) <= set(TRACTS)


def _check_application(plan: Plan, name: str) -> None:
    if plan.applied[name].record.reads == "covariates":
        raise InputError("the covariates baseline reads no scan. Choose another model.")
    if plan.images(cohort := plan.config.apply[name].cohort):
        study = _trained_by(plan, name)
        if not (plan.images(study.cohort) if study else _reads_scans(_facts(plan, name))):
            raise InputError(
                f"the model reads AFQ's tracts, and cohort {cohort} would give SMATT's. Use an afq cohort."
            )
        plan.check_atlas(applied_atlas(plan, name), cohort)


def applied_atlas(plan: Plan, application: str) -> Atlas | Tracking:
    """The atlas that an applied classifier was trained on."""
    study = _trained_by(plan, application)
    if study:
        return study.extraction
    model = Path(str(plan.config.apply[application].model))
    return stored_extraction(model, _facts(plan, application))
