"""What could put one person on both sides of a study's split, though the IDs differ or can't be compared."""

from collections import defaultdict
from pathlib import Path

from kqfold.errors import InputError
from kqfold.tables import folded, some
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
