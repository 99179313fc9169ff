# Models run on scans that have no ground truth.

# By task, how the name of a scan's sidecar ends. Its Summary and Notes make the scan's row in the report.
APPLIED = {"fod": "label-WM_fod.json", "upsample": "desc-upsampled_dwi.json", "classify": "prediction.json"}


def applied_scan(wildcards):
    return plan.surveyed(settings.apply[wildcards.application].cohort, wildcards.scan)


def applied_class(wildcards):
    return plan.applied[wildcards.application].located


def applied_gpus(wildcards):
    return gpus_for(plan.applied[wildcards.application].method)


def cohort_responses_args(wildcards):
    return {"folders": [plan.surveyed(wildcards.cohort, scan).folder for scan in plan.founders[wildcards.cohort]]}


rule cohort_responses:
    input:
        needs(cohort_responses_args),
    output:
        out=directory("results/cohorts/{cohort}/responses"),
    log:
        "results/logs/cohort_responses/{cohort}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000),
        runtime=scaled(5),
    params:
        args=cohort_responses_args,
        code=code("group_responses.py"),
    script:
        "../scripts/group_responses.py"


def apply_fod_args(wildcards):
    application, applied = settings.apply[wildcards.application], plan.applied[wildcards.application]
    return {
        "scan": applied_scan(wildcards),
        "model": applied.folder or applied.method,
        "responses": application.responses or (None if applied.folder else plan.cohort_responses(application.cohort)),
    }


def shipped_weights(wildcards):
    return [SHIPPED / "model.json"] if settings.apply[wildcards.application].model == "kqnet" else []


rule apply_fod:
    input:
        needs(apply_fod_args),
        shipped_weights,
    output:
        image="results/apply/{application}/{scan}_label-WM_fod.nii.gz",
        sidecar_too="results/apply/{application}/{scan}_label-WM_fod.json",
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
    scans = plan.scans[settings.apply[application].cohort]
    return {scan_name(scan): Path(f"results/apply/{application}/{scan}_{ending}") for scan in scans}


def applied_table_args(wildcards):
    return {"sidecars": sidecars_of(wildcards.application), "key": "Summary"}


rule applied_table:
    input:
        needs(applied_table_args),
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
