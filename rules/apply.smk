# Models run on scans that have no ground truth.

# By task, how the name of a scan's sidecar ends. Its Summary and Notes make the scan's row in the report.
# It is the one output that a rule declares, because a scan that is set aside has no other.
APPLIED = {"fod": "label-WM_fod.json", "upsample": "desc-upsampled_dwi.json", "classify": "prediction.json"}


def applied_scan(wildcards):
    return plan.surveyed(settings.apply[wildcards.application].cohort, wildcards.scan)


def applied_class(wildcards):
    return plan.applied[wildcards.application].located


def applied_gpus(wildcards):
    return gpus_for(plan.applied[wildcards.application].method)


def apply_fod_args(wildcards):
    application, applied = settings.apply[wildcards.application], plan.applied[wildcards.application]
    return {
        "scan": applied_scan(wildcards),
        "model": applied.folder or applied.method,
        "responses": application.responses or (None if applied.folder else "typical"),
    }


def apply_fod_reads(wildcards):
    return apply_fod_args(wildcards), SHIPPED if settings.apply[wildcards.application].model == "kqnet" else None


rule apply_fod:
    input:
        needs("apply_fod", apply_fod_reads),
    output:
        sidecar="results/apply/{application}/{scan}_label-WM_fod.json",
    log:
        "results/logs/apply_fod/{application}/{scan}.log",
    wildcard_constraints:
        application=applications_of("fod"),
    conda:
        "../envs/kqfold.yaml"
    threads: 2
    resources:
        mem_mb=scaled(4000, 4),
        runtime=scaled(15, 0.1),
        gpu=applied_gpus,
    params:
        args=apply_fod_args,
        code=code("apply_fod.py", applied_class),
    script:
        "../scripts/apply_fod.py"


def sidecars_of(application):
    ending = APPLIED[plan.applied[application].task]
    scans = usable(settings.apply[application].cohort)
    return {scan_name(scan): Path(f"results/apply/{application}/{scan}_{ending}") for scan in scans}


def applied_table_args(wildcards):
    return {
        "surveys": surveys_of(settings.apply[wildcards.application].cohort),
        "sidecars": sidecars_of(wildcards.application),
    }


rule applied_table:
    input:
        needs("applied_table"),
    output:
        out="results/apply/{application}/scans.tsv",
    log:
        "results/logs/applied_table/{application}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000),
        runtime=scaled(5),
    params:
        args=applied_table_args,
        code=code("scan_table.py"),
    script:
        "../scripts/scan_table.py"
