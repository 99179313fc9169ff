# Tracts: an atlas, each scan's tensors along it, and a page of a cohort's overlays.

from kqfold.bundles.settings import Tracking
from kqfold.tracts.settings import Atlas
from kqfold.workflow.classify import applied_atlas


def wanted_tracts():
    """Each (atlas, cohort) that a study or an applied classifier extracts."""
    pairs = [
        (study.extraction, cohort)
        for study in settings.studies.values()
        if study.task == "classify"
        for cohort in study.cohorts
    ]
    pairs += [
        (applied_atlas(plan, name), settings.apply[name].cohort)
        for name, applied in plan.applied.items()
        if applied.task == "classify"
    ]
    return [(atlas, cohort) for atlas, cohort in dict.fromkeys(pairs) if plan.images(cohort)]


try:
    EXTRACTED = wanted_tracts()
    # The two that need no settings are always there, so that a cohort's page can be asked for without a study.
    ATLASES = {atlas.label: atlas for atlas in (Atlas(), Atlas(stand_in=True), *(pair[0] for pair in EXTRACTED))}
    ATLASES |= {item.tracts.label: item.tracts for item in settings.apply.values() if item.tracts}
    ATLAS_FILES = {label: atlas.files() for label, atlas in ATLASES.items()}
except InputError as error:
    sys.exit(f"{FAILED}{error}")
TARGETS += [f"results/cohorts/{cohort}/atlas-{atlas.label}_tracts.html" for atlas, cohort in EXTRACTED]


def tracts_folder(atlas, cohort, scan):
    """Where one scan's profiles lie."""
    return Path(f"results/cohorts/{cohort}/{scan}_atlas-{atlas.label}_tracts")


DOWNLOADS = Path("results/work/atlases/downloads")


def prepared_atlas(atlas):
    return Path(f"results/work/atlases/{atlas.label}.npz")


wildcard_constraints:
    atlas=one_of(label for label, atlas in ATLASES.items() if isinstance(atlas, Atlas)),


rule atlas:
    input:
        needs("atlas", lambda wildcards: ATLAS_FILES[wildcards.atlas]),
    output:
        out="results/work/atlases/{atlas}.npz",
    log:
        "results/logs/atlas/{atlas}.log",
    priority: 10  # a bad atlas stops the run early
    localrule: True  # it may download, and compute nodes may have no network
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000),
        runtime=scaled(10),
    params:
        **stage(
            "stages.extract_tracts:prepare_atlas",
            lambda wildcards: {"atlas": ATLASES[wildcards.atlas], "cache": DOWNLOADS},
        ),
    script:
        "../scripts/run_stage.py"


def extract_tracts_args(wildcards):
    scan = plan.cohort_scan(*member(wildcards))
    return {
        "files": scan,
        "reading": scan.reading,
        "atlas": ATLASES[wildcards.atlas],
        "prepared": prepared_atlas(ATLASES[wildcards.atlas]),
    }


def extract_tracts_reads(wildcards):
    return plan.cohort_scan(*member(wildcards)), extract_tracts_args(wildcards)["prepared"]


rule extract_tracts:
    input:
        needs("extract_tracts", extract_tracts_reads),
    output:
        out=directory("results/cohorts/{cohort}/{scan}_atlas-{atlas}_tracts"),
    log:
        "results/logs/extract_tracts/{cohort}/{scan}_atlas-{atlas}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1500, 3),
        runtime=scaled(5, 0.005),
    params:
        **stage("stages.extract_tracts:extract_tracts", extract_tracts_args),
    script:
        "../scripts/run_stage.py"


def apply_tracts_args(wildcards):
    atlas = settings.apply[wildcards.application].tracts
    return {
        "scan": applied_scan(wildcards),
        "atlas": atlas,
        "prepared": prepared_atlas(atlas),
    }


rule apply_tracts:
    input:
        needs("apply_tracts", lambda wildcards: (applied_scan(wildcards), apply_tracts_args(wildcards)["prepared"])),
    output:
        sidecar="results/apply/{application}/{scan}_tensors.json",
    log:
        "results/logs/apply_tracts/{application}/{scan}.log",
    wildcard_constraints:
        application=applications_of("tracts"),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1500, 3),
        runtime=scaled(5, 0.005),
    params:
        **stage("stages.tracts:apply_tracts", apply_tracts_args),
    script:
        "../scripts/run_stage.py"


def report_tracts_args(wildcards):
    atlas, cohort = ATLASES[wildcards.label], wildcards.cohort
    plan.check_atlas(atlas, cohort)
    return {
        "folders": {scan_name(scan): tracts_folder(atlas, cohort, scan) for scan in usable(cohort)},
        "qc_folders": qc_folders(cohort),
        "title": f"kqfold: the tracts of cohort {cohort}",
    }


rule report_tracts:
    input:
        needs("report_tracts"),
    output:
        path=report("results/cohorts/{cohort}/atlas-{label}_tracts.html", category="Tracts"),
    log:
        "results/logs/report_tracts/{cohort}/{label}.log",
    wildcard_constraints:
        label=one_of(ATLASES),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000, 5),
        runtime=scaled(5),
    params:
        **stage("stages.tracts:report_tracts", report_tracts_args),
    script:
        "../scripts/run_stage.py"
