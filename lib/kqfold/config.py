"""A run's config: cohorts, studies on them, and models applied to them."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PositiveInt, ValidationError, model_validator

from kqfold.bundles.settings import Tracking
from kqfold.errors import InputError
from kqfold.methods.fod.kqnet.settings import Pretraining
from kqfold.planning.settings import CohortPlanning
from kqfold.settings import Name, Settings, all_defaults
from kqfold.sources.base import Cohort
from kqfold.statistics.settings import CohortAnalysis
from kqfold.studies.settings import Study, check_unique
from kqfold.studies.upsample.targets import Targets
from kqfold.tracts.settings import Atlas
from kqfold.training.recipe import Device

SOURCES = {
    "simulated": "kqfold.sources.simulated:SimulatedCohort",
    "table": "kqfold.sources.table:TableCohort",
    "bids": "kqfold.sources.bids:BIDSCohort",
    "qsiprep": "kqfold.sources.bids:QSIPrepCohort",
    "hcp": "kqfold.sources.hcp:HCPCohort",
    "mdt": "kqfold.sources.mdt:MDTCohort",
    "afq": "kqfold.sources.afq:AFQCohort",
}
TASKS = {
    "fod": "kqfold.studies.fod.settings:FodStudy",
    "classify": "kqfold.studies.classify.settings:ClassifyStudy",
    "upsample": "kqfold.studies.upsample.settings:UpsampleStudy",
}


def _chosen_by(key: str, classes: Mapping[str, str]) -> BeforeValidator:
    """Validate a mapping with the class that its `key` names."""

    def choose(given: Any) -> Any:
        kind = given.get(key) if isinstance(given, dict) else None
        if not isinstance(kind, str) or kind not in classes:
            raise ValueError(f"{key} must be one of {', '.join(classes)}" + (f", not {kind!r}" if kind else ""))
        return pkgutil.resolve_name(classes[kind]).model_validate(given)

    return BeforeValidator(choose)


class Application(Settings):
    """What is done with every scan of a cohort: a model is run, bundles are tracked, or SMATT's tracts are sampled."""

    cohort: Name
    model: str | None = None  # study/method, study/sampling/method, a model folder, or an FOD method by name
    responses: Path | None = None  # a folder of them, in place of the model's or the typical ones
    targets: Targets = Targets()  # for an upsample model: the directions to add
    bundles: Annotated[Tracking | None, BeforeValidator(all_defaults)] = None  # on the FODs of `model`
    tracts: Annotated[Atlas | None, BeforeValidator(all_defaults)] = None

    @model_validator(mode="after")
    def _one_job(self) -> Self:
        if not (self.model or self.bundles or self.tracts):
            raise ValueError("give a model, bundles or tracts")
        if self.tracts and (self.model or self.bundles):
            raise ValueError("tracts takes no model and no bundles: give those an entry of their own")
        if self.model and self.bundles and "model" in self.bundles.model_fields_set:
            raise ValueError("model is given twice: remove the one under bundles")
        return self


class Config(Settings):
    """A whole config file. docs/config.md describes its keys."""

    cohorts: dict[Name, Annotated[Cohort, _chosen_by("source", SOURCES)]] = {}
    studies: dict[Name, Annotated[Study, _chosen_by("task", TASKS)]] = {}
    apply: dict[Name, Application] = {}
    stats: dict[Name, CohortAnalysis] = {}
    plan: dict[Name, CohortPlanning] = {}
    pretrain: dict[Name, Pretraining] = {}
    trust: tuple[str, ...] = ()  # each a module:Class that a model folder may import
    device: Device = "cpu"
    training_threads: PositiveInt = 4

    @property
    def own_methods(self) -> list[str]:
        """The user's code that the config names, which is all that its model folders may import."""
        studied = (method.method for study in self.studies.values() for method in study.methods)
        return sorted({*self.trust, *(method for method in studied if ":" in method)})

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        if not (self.cohorts or self.pretrain):
            raise ValueError("cohorts: this key is required")
        for section in ("cohorts", "studies", "apply", "stats", "plan", "pretrain"):
            check_unique(list(getattr(self, section)), f"entries under {section}")
        wanted = [(f"studies.{name}", cohort) for name, study in self.studies.items() for cohort in study.cohorts]
        wanted += [(f"apply.{name}", application.cohort) for name, application in self.apply.items()]
        wanted += [(f"plan.{name}", planning.cohort) for name, planning in self.plan.items()]
        wanted += [
            (f"cohorts.{name}.like", like) for name, c in self.cohorts.items() if (like := getattr(c, "like", ""))
        ]
        for key, cohort in wanted:
            if cohort not in self.cohorts:
                raise ValueError(f"{key} names the cohort {cohort!r}, but the cohorts are {', '.join(self.cohorts)}")
            if key.endswith(".like") and getattr(self.cohorts[cohort], "like", None):
                raise ValueError(f"{key} must name a cohort that has a gradient table of its own")
        applied = [name for name, entry in self.apply.items() if entry.bundles or entry.tracts]
        ready = [name for name, cohort in self.cohorts.items() if cohort.source == "afq" and name not in self.apply]
        for name, analysis in self.stats.items():
            if analysis.profiles not in (*applied, *ready):
                raise ValueError(
                    f"stats.{name}.profiles must name an entry under apply that has bundles or tracts, or an afq cohort"
                )
        return self


def validate(given: Mapping[str, Any], origin: str = "The config") -> Config:
    """Check a config, and raise one InputError that lists every problem. `origin` names it in the message."""
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        found = error.errors()
        # A list whose items all failed is also reported as too short.
        found = [problem for problem in found if problem["type"] != "too_short" or not problem["input"]]
        raise InputError("\n".join([f"{origin} is not valid:", *map(_explain, found)])) from None


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    message = {
        "extra_forbidden": "unknown key; docs/config.md lists the known ones",
        "missing": "this key is required",
        "tuple_type": "give a list, as in [a, b]",
        "string_pattern_mismatch": "a name may hold only letters, digits, _, + and -",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    quoted = problem["type"] not in ("extra_forbidden", "value_error") and not isinstance(problem["input"], dict)
    return f"- {key + ': ' if key else ''}{message}" + (f" (got {problem['input']!r})" if quoted else "")
