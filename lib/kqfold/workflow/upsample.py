"""What an upsample study needs of its cohorts beyond their diffusion scans."""

from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError
from kqfold.sources.subjects import Problems
from kqfold.studies.upsample.settings import UpsampleStudy
from kqfold.workflow.plan import Member, Plan, scan_name


def structural_files(plan: Plan) -> dict[Member, StructuralFiles]:
    """The T1 and T2 images of each scan that a method reads them for. No other scan's are looked for or fetched.

    It also refuses an `apply` entry whose model gives no signal.
    """
    config, problems = plan.config, Problems()
    readers = {
        cohort: method.method
        for study in config.studies.values()
        if isinstance(study, UpsampleStudy)
        for method in study.methods
        if method.extra == "structural"
        for cohort in study.cohorts
    }
    for name, applied in plan.applied.items():
        extra = applied.extra if applied.task == "upsample" else None
        if extra == "structural":
            readers[config.apply[name].cohort] = applied.method
        elif extra:
            problems.append(
                f"apply.{name}: {applied.method} gives no signal, so it can't upsample. Name another model."
            )
    found = {}
    for cohort, method in readers.items():
        for scan in plan.images(cohort):
            try:
                entry, folder = plan.scans[cohort][scan], plan.source_folder(cohort)
                found[cohort, scan] = config.cohorts[cohort].structural(entry, folder)
            except InputError as error:
                problems.append(f"cohorts.{cohort}, {scan_name(scan)}: {method} needs T1 and T2 images. {error}")
    problems.check()
    return found
