"""What could leak a study's test subjects into its training: copied images, relatives, and starting weights."""

from collections import defaultdict
from pathlib import Path

from kqfold.errors import InputError
from kqfold.studies.people import People, recorded_subjects
from kqfold.studies.settings import Part
from kqfold.tables import folded, some
from kqfold.training.model import DESCRIPTION
from kqfold.workflow.contents import file_digest
from kqfold.workflow.plan import Member, Plan, scan_name

# Uncompressed scans of one protocol all have one size. A dry run leaves so many bytes of them to the real run.
DRY_RUN_BYTES = 2**30


def check_copies(plan: Plan, dry_run: bool = False) -> None:
    """Refuse an image of a study's own cohort that is also another subject's, or in a test cohort."""
    for name, study in plan.config.studies.items():
        cohorts = [cohort for cohort in study.cohorts if not plan.config.cohorts[cohort].is_fetched()]
        images = {
            (cohort, scan): plan.raw(cohort, scan).files.dwi for cohort in cohorts for scan in plan.images(cohort)
        }
        for copies in _identical(images, dry_run):
            owners = {(cohort, plan.scans[cohort][scan].subject) for cohort, scan in copies}
            if len(owners) > 1 and copies[0][0] == study.cohort:
                scans = some(f"{cohort}/{scan_name(scan)} ({images[cohort, scan]})" for cohort, scan in copies)
                raise InputError(
                    f"studies.{name}: the images of {scans} are identical, so one scan could be both trained and "
                    "tested on. Keep one."
                )


def _identical(images: dict[Member, Path], dry_run: bool) -> list[list[Member]]:
    """Only files of one size are read, and their digests are kept for later runs."""
    by_size, by_digest = defaultdict(list), defaultdict(list)
    for member, path in images.items():
        by_size[path.stat().st_size].append(member)
    for size, members in by_size.items():
        if size and len(members) > 1 and not (dry_run and size * len(members) > DRY_RUN_BYTES):
            for member in members:
                by_digest[file_digest(images[member])].append(member)
    return [members for digest, members in by_digest.items() if digest and len(members) > 1]


def split_warnings(plan: Plan) -> list[str]:
    """What the studies' splits can't rule out."""
    return [f"studies.{name}: {warning}" for name in plan.config.studies for warning in _warnings(plan, name)]


def _warnings(plan: Plan, name: str) -> list[str]:
    own, *others = plan.config.studies[name].cohorts
    warnings = []
    if plan.config.cohorts[own].source == "hcp":
        hcp = [cohort for cohort in (own, *others) if plan.config.cohorts[cohort].source == "hcp"]
        entries = [entry for cohort in hcp for entry in plan.scans[cohort].values()]
        if unknown := [entry.subject for entry in entries if "family" not in entry.attributes]:
            warnings.append(
                f"HCP is made of twins and siblings, and no family is given for {some(unknown, 3)}. Relatives may be "
                "both trained and tested on, which flatters the scores. Set `participants` to HCP's restricted table."
            )
    for other in others:
        if plan.config.cohorts[own].simulated or plan.config.cohorts[other].simulated:
            continue
        trained = set(map(folded, plan.people(own).names))
        if shared := [person for person in plan.people(other).names if folded(person) in trained]:
            warnings.append(
                f"Cohorts {own} and {other} both have {some(shared)}. If those are the same people, the test is not "
                "held out: take them out of one. If not, give them other IDs."
            )
    return warnings


def _people(plan: Plan, study: str, *parts: Part) -> People:
    """Of the study's own cohort. One that is cross-validated trains on everyone, and tests everyone."""
    name = plan.config.studies[study].cohort
    members = plan.members(study, *parts) if study in plan.parts else [(name, scan) for scan in plan.scans[name]]
    entries = [plan.scans[name][scan] for cohort, scan in members if cohort == name]
    return People.of(name, plan.config.cohorts[name], entries)


def training_people(plan: Plan, study: str) -> People:
    """The subjects that a study trains or validates on."""
    return _people(plan, study, "train", "validation")


def _seen(plan: Plan, model: Path, visited: frozenset[Path] = frozenset()) -> set[str]:
    """The config speaks for a model that this run makes, whose folder may be absent or out of date."""
    for name, study in plan.config.studies.items():
        for run in study.runs:
            if model not in visited and any(model == plan.model(name, each, run.name) for each in study.conditions):
                own = set(training_people(plan, name).digests()) if run.epochs != 0 else set()
                return own | (_seen(plan, run.start, visited | {model}) if run.start else set())
    return recorded_subjects(model) if (model / DESCRIPTION).is_file() else set()


def check_starts(plan: Plan) -> None:
    """Refuse a method whose `start` weights were trained on subjects that its study tests."""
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
