"""The scans, splits and models of a run, and where their files lie."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from kqfold.bundles.settings import Tracking
from kqfold.config import Config
from kqfold.data.files import ScanFiles
from kqfold.errors import InputError
from kqfold.methods.registry import Extra, MethodRecord, locate, method_record, pretrained_or_classical
from kqfold.methods.stored import read_architecture
from kqfold.planning.settings import CohortPlanning
from kqfold.preprocess.cohort_scan import AS_WRITTEN, QC_SIDECAR, CohortScan
from kqfold.provenance import read_json
from kqfold.sources.base import Entry, FaultyScans
from kqfold.studies.people import People
from kqfold.studies.settings import Part, SplitStudy
from kqfold.tables import some
from kqfold.tracts.settings import Atlas
from kqfold.workflow.contents import files_of
from kqfold.workflow.folders import RESULTS, is_result
from kqfold.workflow.needs import paths_in

PREPROCESSED = "_desc-preproc"
Member = tuple[str, str]  # a cohort, and a scan of it as `sub-01/ses-2/dwi/sub-01_ses-2`
T = TypeVar("T")


@dataclass(frozen=True)
class Applied:
    """What an `apply` entry's `model` stands for."""

    task: str
    method: str
    folder: Path | None  # None for a method that needs no training
    extra: Extra | None = None  # of an upsampler
    tracking: Tracking | None = None  # if bundles are tracked on its FODs

    @property
    def output(self) -> str:
        """What each scan gets: `bundles`, or else the task's results."""
        return "bundles" if self.tracking else self.task

    @property
    def located(self) -> str:
        """The method's `module:Class`."""
        return locate(self.task, self.method)

    @property
    def record(self) -> MethodRecord:
        """What the registry says of the method."""
        return method_record(self.task, self.method)


def scan_key(entry: Entry) -> str:
    """A scan's place in a BIDS tree, `sub-01/ses-2/dwi/sub-01_ses-2`, which is the rules' `scan` wildcard."""
    return f"{entry.folder}/{entry.stem}"


def scan_name(scan: str) -> str:
    """The last part of a `scan_key`."""
    return scan.rpartition("/")[2]


def inputs_of(args: object) -> list[str]:
    """The inputs of a job with these arguments. A user's folder, such as a model, stands for its files."""
    inputs = []
    for path in paths_in(args):
        inputs += ([] if is_result(path) else list(map(str, files_of(Path(path))))) or [path]
    return list(dict.fromkeys(inputs))


def _each(section: str, names: Iterable[str], make: Callable[[str], T]) -> dict[str, T]:
    """Make something for each name, or raise all the problems together."""
    made, problems = {}, []
    for name in names:
        try:
            made[name] = make(name)
        except InputError as error:
            problems.append(f"{section}.{name}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    return made


class Plan:
    """What a config comes to: each cohort's scans, each study's split, and each applied model.

    It is made whenever the Snakefile is read, so it opens no image. With `offline` it asks no server.
    """

    def __init__(self, config: Config, offline: bool = False) -> None:
        self.config = config
        self.scans = _each("cohorts", config.cohorts, lambda name: self._list(name, offline))
        self.readings = _each("cohorts", config.cohorts, lambda name: config.cohorts[name].readings(self.scans[name]))
        splits = [name for name, study in config.studies.items() if isinstance(study, SplitStudy)]
        self.parts = _each("studies", splits, self._split)
        self.applied = _each("apply", config.apply, self._resolve)
        self.plannings = _each("plan", config.plan, self._planning)
        imitating = [name for name, cohort in config.cohorts.items() if getattr(cohort, "like", None)]
        self.reference_scans = _each("cohorts", imitating, self._reference_scan)

    def source_folder(self, cohort: str) -> Path:
        """Where a rule puts the scans that it fetches or makes."""
        return RESULTS / "sourcedata" / cohort

    def images(self, cohort: str) -> list[str]:
        """The cohort's scans, less those that are not images."""
        return [scan for scan, entry in self.scans[cohort].items() if entry.files]

    def raw(self, cohort: str, scan: str) -> CohortScan:
        """A scan as its source gives it."""
        files = self.scans[cohort][scan].files
        assert files is not None
        return CohortScan(files, self.readings[cohort][scan], RESULTS / "work" / "surveys" / cohort / scan)

    def cohort_scan(self, cohort: str, scan: str) -> CohortScan:
        """A scan as studies take it: preprocessed, if its cohort says so."""
        raw = self.raw(cohort, scan)
        if not self.config.cohorts[cohort].preprocess:
            return raw
        stem = f"{RESULTS}/cohorts/{cohort}/{scan}{PREPROCESSED}_dwi"
        mask = Path(f"{stem}_mask.nii.gz") if raw.files.mask else None
        files = ScanFiles(dwi=Path(f"{stem}.nii.gz"), bval=Path(f"{stem}.bval"), bvec=Path(f"{stem}.bvec"), mask=mask)
        return CohortScan(files, AS_WRITTEN, Path(f"{raw.folder}{PREPROCESSED}"))

    def is_studied(self, cohort: str) -> bool:
        """A study needs every scan of its cohorts. In any other cohort, a bad scan is set aside."""
        return any(cohort in study.cohorts for study in self.config.studies.values())

    def is_refused(self, cohort: str, scan: str) -> bool:
        """Whether the listing found a problem with the scan, or its latest quality control did."""
        sidecar = self.raw(cohort, scan).folder / QC_SIDECAR
        return bool(self.scans[cohort][scan].problem) or (sidecar.exists() and "Problem" in read_json(sidecar))

    def members(self, study: str, *parts: Part) -> list[Member]:
        """The scans in these parts of a study's split."""
        return [member for part in parts for member in self.parts[study][part]]

    def work(self, study: str, member: Member, name: str) -> Path:
        """One of a study's intermediate files for one scan."""
        return Path(f"{RESULTS}/work/studies/{study}/{member[0]}/{member[1]}/{name}")

    def result(self, study: str, member: Member, ending: str) -> Path:
        """One of a study's results for one scan, named as in BIDS."""
        return Path(f"{RESULTS}/studies/{study}/{member[0]}/{member[1]}_{ending}")

    def model(self, study: str, condition: str, method: str) -> Path:
        """The model folder of one of a study's runs."""
        return RESULTS / "studies" / study / "models" / condition / method

    def located(self, study: str, method: str) -> str:
        """The `module:Class` of one of a study's methods."""
        settings = self.config.studies[study]
        return locate(settings.task, settings.method(method).method)

    def check_apart(self, cohorts: Sequence[str]) -> None:
        """Refuse an image, subject or family that is in the first cohort, which trains, and in one that tests."""
        for other in cohorts[1:]:
            pair = cohorts[0], other
            first, second = ({self.raw(name, scan).files.dwi.resolve() for scan in self.images(name)} for name in pair)
            shared = sorted(map(str, first & second))
            ours, theirs = (self.people(name).digests() for name in pair)
            shared = shared or [person for key, person in ours.items() if key in theirs]
            if shared:
                raise InputError(
                    f"{some(shared)} is in both the training cohort and a test cohort. Take it out of one."
                )

    def people(self, cohort: str) -> People:
        """The subjects of a cohort."""
        return People.of(cohort, self.config.cohorts[cohort], self.scans[cohort].values())

    def _list(self, cohort: str, offline: bool) -> dict[str, Entry]:
        entries: Sequence[Entry]
        try:
            entries = self.config.cohorts[cohort].entries(self.source_folder(cohort), offline)
        except FaultyScans as faulty:
            gives_table = any(getattr(other, "like", None) == cohort for other in self.config.cohorts.values())
            if gives_table or self.is_studied(cohort):
                raise
            entries = faulty.entries
        scans = {scan_key(entry): entry for entry in entries}
        if len({scan.lower() for scan in scans}) < len(entries):
            raise InputError("two scans have IDs that differ only in case or punctuation. Rename one.")
        if braced := [path for entry in entries for path in paths_in(entry.files) if "{" in path]:
            raise InputError(f"Snakemake takes the braces in {braced[0]} for a wildcard. Rename it, or link to it.")
        if not scans:
            raise InputError("it has no scans.")
        return scans

    def _split(self, name: str) -> dict[Part, list[Member]]:
        study = self.config.studies[name]
        assert isinstance(study, SplitStudy)
        if lacking := [cohort for cohort in study.cohorts if not self.images(cohort)]:
            raise InputError(f"the {study.task} task needs images, and cohort {lacking[0]} has none.")
        self.check_apart(study.cohorts)
        divided = study.split.divide(
            list(self.scans[study.cohort].values()), not study.test_cohort, study.needs_training
        )
        parts = {part: [(study.cohort, scan_key(entry)) for entry in entries] for part, entries in divided.items()}
        if study.test_cohort:
            parts["test"] = [(study.test_cohort, scan) for scan in self.scans[study.test_cohort]]
        return parts

    def _resolve(self, name: str) -> Applied:
        application = self.config.apply[name]
        model = application.model or (application.bundles and application.bundles.model)
        applied = self.find_model(model) if isinstance(model, str) else Applied("tracts", "", None)
        if bundles := application.bundles:
            if applied.task != "fod":
                raise InputError(f"bundles need an fod model, and this one's task is {applied.task}.")
            applied = replace(applied, tracking=bundles.model_copy(update={"model": str(applied.folder or model)}))
        if atlas := application.bundles or application.tracts:
            atlas.files()
            self.check_atlas(atlas, application.cohort)
        for key, task in (("responses", "fod"), ("targets", "upsample")):
            if key in application.model_fields_set and applied.output != task:
                raise InputError(f"{key} is for {task} models, and this one's task is {applied.output}. Remove {key}.")
        if applied.task != "classify" and not self.images(application.cohort):
            raise InputError(f"the {applied.task} task needs images, and cohort {application.cohort} has none.")
        return applied

    def _planning(self, name: str) -> CohortPlanning:
        """A `plan` entry, with a study's models named by their folders."""
        planning = self.config.plan[name]
        models = {model: self.find_model(model) for model in planning.methods}
        if wrong := [model for model, found in models.items() if found.task != "fod"]:
            raise InputError(f"methods must be fod models, and the task of {wrong[0]} is {models[wrong[0]].task}.")
        if not self.images(planning.cohort):
            raise InputError(f"planning needs images, and cohort {planning.cohort} has none.")
        if planning.bundles:
            planning.bundles.files()
            self.check_atlas(planning.bundles, planning.cohort)
        return planning.model_copy(update={"methods": tuple(str(own.folder or key) for key, own in models.items())})

    def check_atlas(self, atlas: Atlas | Tracking, cohort: str) -> None:
        """A real brain can register to the stand-in, and would then be sampled where it has no such tracts."""
        if atlas.stand_in and self.images(cohort) and not self.config.cohorts[cohort].simulated:
            raise InputError(
                f"the stand-in atlas is for simulated cohorts, and cohort {cohort} is not one. "
                "Use a real atlas, or a model trained with one: leave out `stand_in: true`."
            )

    def find_model(self, model: str) -> Applied:
        """What a config's name for a model stands for."""
        if model in (by_name := pretrained_or_classical()):
            return Applied("fod", model, None)
        study_name, *words = model.split("/")
        if study := self.config.studies.get(study_name):
            known = [[condition, run.name] for condition in study.conditions for run in study.runs]
            words = [*study.conditions, *words] if len(words) == len(study.conditions) == 1 else words
            if words not in known:
                choices = ", ".join("/".join([study_name, *pair]) for pair in known)
                raise InputError(f"study {study_name} has no model {model!r}. It has {choices}.")
            settings = study.method(words[1])
            return Applied(study.task, settings.method, self.model(study_name, *words), settings.extra)
        if not Path(model).is_dir():
            raise InputError(f"model {model!r} is not study/method, a model folder, or one of {', '.join(by_name)}.")
        task, settings = read_architecture(Path(model))
        return Applied(task, settings.method, Path(model), settings.extra)

    def _reference_scan(self, cohort: str) -> CohortScan:
        """The scan whose gradient table a simulated cohort takes."""
        like = getattr(self.config.cohorts[cohort], "like", "")
        if not (scans := self.images(like)):
            raise InputError(f"like names the cohort {like}, which has no images and so no gradient table.")
        return self.raw(like, scans[0])
