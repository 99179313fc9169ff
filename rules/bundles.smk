# Bundles: an atlas of them, each scan's own, and a cohort's tables of bundles or of SMATT's tracts.

from dataclasses import replace

from kqfold.methods.registry import fod_model_folder

TRACKINGS = {name: applied.tracking for name, applied in plan.applied.items() if applied.tracking}
BUNDLE_ATLASES = {each.label: each for each in (*TRACKINGS.values(), *ATLASES.values()) if isinstance(each, Tracking)}
BUNDLE_ATLASES |= {each.bundles.label: each.bundles for each in settings.plan.values() if each.bundles}
TARGETS += [
    f"results/apply/{name}/tracts.tsv"
    for name, applied in plan.applied.items()
    if applied.output in ("bundles", "tracts")
]


def tracking_class(tracking):
    """The `module:Class` of the method that gives the FODs."""
    return plan.find_model(tracking.model).located


rule bundle_atlas:
    input:
        needs("bundle_atlas", lambda wildcards: BUNDLE_ATLASES[wildcards.tracking].files()),
    output:
        out="results/work/atlases/{tracking}.npz",
    log:
        "results/logs/bundle_atlas/{tracking}.log",
    wildcard_constraints:
        tracking=one_of(BUNDLE_ATLASES),
    priority: 10  # a bad atlas stops the run early
    localrule: True  # it may download, and compute nodes may have no network
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1500, 5),
        runtime=scaled(10),
    params:
        **stage(
            "stages.bundles:prepare_bundle_atlas",
            lambda wildcards: {"tracking": BUNDLE_ATLASES[wildcards.tracking], "cache": DOWNLOADS},
        ),
    script:
        "../scripts/run_stage.py"


def apply_bundles_args(wildcards):
    tracking = TRACKINGS[wildcards.application]
    return {"scan": applied_scan(wildcards), "tracking": tracking, "prepared": prepared_atlas(tracking)}


def bundles_reads(scan, tracking):
    return scan, prepared_atlas(tracking), fod_model_folder(tracking.model)


rule apply_bundles:
    input:
        needs(
            "apply_bundles",
            lambda wildcards: bundles_reads(applied_scan(wildcards), TRACKINGS[wildcards.application]),
        ),
    output:
        sidecar="results/apply/{application}/{scan}_bundles.json",
    log:
        "results/logs/apply_bundles/{application}/{scan}.log",
    wildcard_constraints:
        application=applications_of("bundles"),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(4000, 4),
        runtime=scaled(20, 0.1),
        gpu=applied_gpus,
    params:
        **stage("stages.bundles:apply_bundles", apply_bundles_args, applied_class),
    script:
        "../scripts/run_stage.py"


def extract_bundles_args(wildcards):
    scan, tracking = plan.cohort_scan(*member(wildcards)), BUNDLE_ATLASES[wildcards.tracking]
    return {"source": scan, "reading": scan.reading, "tracking": tracking, "prepared": prepared_atlas(tracking)}


# For a classification study, in the form that `extract_tracts` gives.
rule extract_bundles:
    input:
        needs(
            "extract_bundles",
            lambda wildcards: bundles_reads(plan.cohort_scan(*member(wildcards)), BUNDLE_ATLASES[wildcards.tracking]),
        ),
    output:
        out=directory("results/cohorts/{cohort}/{scan}_atlas-{tracking}_tracts"),
    log:
        "results/logs/extract_bundles/{cohort}/{scan}_atlas-{tracking}.log",
    wildcard_constraints:
        tracking=one_of(BUNDLE_ATLASES),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(4000, 4),
        runtime=scaled(20, 0.1),
        gpu=GPUS,
    params:
        **stage(
            "stages.bundles:extract_bundles",
            extract_bundles_args,
            lambda wildcards: tracking_class(BUNDLE_ATLASES[wildcards.tracking]),
        ),
    script:
        "../scripts/run_stage.py"


def tract_tables_args(wildcards):
    cohort = settings.apply[wildcards.application].cohort
    return {
        "entries": [replace(entry, files=None) for entry in plan.scans[cohort].values()],
        "qc_folders": qc_folders(cohort),
        "sidecars": sidecars_of(wildcards.application),
    }


rule tract_tables:
    input:
        needs("tract_tables"),
    output:
        means="results/apply/{application}/tracts.tsv",
        profiles="results/apply/{application}/profiles.tsv",
    log:
        "results/logs/tract_tables/{application}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000, 20),
        runtime=scaled(10),
    params:
        **stage("stages.tract_tables:tract_tables", tract_tables_args),
    script:
        "../scripts/run_stage.py"
