# Shorter protocols, from a cohort of dense pilot scans.

from kqfold.planning.settings import timing_file


def plan_scan_args(wildcards):
    """The tolerance is left to `plan_cohort`, so that changing it reconstructs nothing again."""
    planning = plan.plannings[wildcards.planning]
    dwi = plan.raw(planning.cohort, wildcards.scan).files.dwi
    return {
        "scan": plan.cohort_scan(planning.cohort, wildcards.scan),
        "planning": planning.model_copy(update={"tolerance": {}}),
        "timing": None if is_result(str(dwi)) else timing_file(dwi),  # a made scan has no scanner's JSON file
        "prepared": planning.bundles and prepared_atlas(planning.bundles),
    }


def plan_scan_reads(wildcards):
    args = plan_scan_args(wildcards)
    return args["scan"], args["timing"], args["prepared"], list(map(fod_model_folder, args["planning"].methods))


def planned_models(wildcards):
    return [plan.find_model(model) for model in settings.plan[wildcards.planning].methods]


rule plan_scan:
    input:
        needs("plan_scan", plan_scan_reads),
    output:
        sidecar="results/plan/{planning}/{scan}_plan.json",
    log:
        "results/logs/plan_scan/{planning}/{scan}.log",
    wildcard_constraints:
        planning=one_of(settings.plan),
    conda:
        "../envs/kqfold.yaml"
    threads: 2
    resources:
        mem_mb=scaled(4000, 8),
        runtime=scaled(30, 0.5),
        gpu=lambda wildcards: max(gpus_for(model.record) for model in planned_models(wildcards)),
    params:
        **stage(
            "stages.planning:plan_scan",
            plan_scan_args,
            lambda wildcards: [model.located for model in planned_models(wildcards)],
        ),
    script:
        "../scripts/run_stage.py"


def plan_sidecars(name):
    scans = usable(settings.plan[name].cohort)
    return {scan_name(scan): Path(f"results/plan/{name}/{scan}_plan.json") for scan in scans}


def plan_cohort_args(wildcards):
    planning = settings.plan[wildcards.planning]
    cohort = settings.cohorts[planning.cohort]
    return {
        "name": wildcards.planning,
        "sidecars": plan_sidecars(wildcards.planning),
        "tolerance": planning.tolerance,
        "simulated": cohort.simulated,
        "denoised": "denoise" in cohort.preprocess,
    }


rule plan_cohort:
    input:
        needs("plan_cohort"),
    output:
        means="results/plan/{planning}/protocols.tsv",
        scans="results/plan/{planning}/scans.tsv",
        sidecar="results/plan/{planning}/plan.json",
        section="results/plan/{planning}/section.html",
    log:
        "results/logs/plan_cohort/{planning}.log",
    wildcard_constraints:
        planning=one_of(settings.plan),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1500, 5),
        runtime=scaled(10),
    params:
        **stage("stages.planning:plan_cohort", plan_cohort_args),
    script:
        "../scripts/run_stage.py"
