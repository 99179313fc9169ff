# Each model of an FOD study on each test scan, and the study's scores.


def estimate(study, condition, method, scan):
    return plan.result(study, scan, f"acq-{bids_label(condition)}_rec-{bids_label(method)}_label-WM_fod.nii.gz")


def run_of(wildcards):
    """The sampling and the method that a file's BIDS labels stand for."""
    study = settings.studies[wildcards.study]
    condition = next(name for name in study.conditions if bids_label(name) == wildcards.acq)
    return condition, next(run.name for run in study.runs if bids_label(run.name) == wildcards.rec)


def evaluate_fod_args(wildcards):
    condition, method = run_of(wildcards)
    return {
        "model": plan.model(wildcards.study, condition, method),
        "short_folder": short_scan(wildcards.study, condition, member(wildcards)),
        "target_folder": plan.work(wildcards.study, member(wildcards), "target"),
    }


rule evaluate_fod:
    input:
        needs("evaluate_fod"),
    output:
        image="results/studies/{study}/{cohort}/{scan}_acq-{acq}_rec-{rec}_label-WM_fod.nii.gz",
        sidecar_too="results/studies/{study}/{cohort}/{scan}_acq-{acq}_rec-{rec}_label-WM_fod.json",
    log:
        "results/logs/evaluate_fod/{study}/{acq}/{rec}/{cohort}/{scan}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(4000, 5),
        runtime=scaled(10, 0.3),
        gpu=lambda wildcards: gpus_for(settings.studies[wildcards.study].method(run_of(wildcards)[1]).method),
    params:
        args=evaluate_fod_args,
        code=code("evaluate_fod.py", lambda wildcards: plan.located(wildcards.study, run_of(wildcards)[1])),
    script:
        "../scripts/evaluate_fod.py"


def summarise_fod_args(wildcards):
    name, study = wildcards.study, settings.studies[wildcards.study]
    runs = [run.name for run in study.runs]
    tests, everyone = plan.members(name, "test"), plan.members(name, "test", "validation", "train")
    return {
        "name": name,
        "study": study,
        "simulated": tuple(settings.cohorts[cohort].simulated for cohort in (study.cohort, study.cohorts[-1])),
        "denoised": any("denoise" in settings.cohorts[cohort].preprocess for cohort in study.cohorts),
        "sizes": {part: len(scans) for part, scans in plan.parts[name].items()},
        "models": {
            condition: {run: plan.model(name, condition, run) for run in runs} for condition in study.conditions
        },
        "images": {
            condition: {
                run: {scan_name(scan[1]): estimate(name, condition, run, scan) for scan in tests} for run in runs
            }
            for condition in study.conditions
        },
        "shown": (
            scan_name(tests[0][1]),
            plan.work(name, tests[0], "target"),
            {condition: short_scan(name, condition, tests[0]) for condition in study.conditions},
        ),
        "slabs": {f"{scan[0]}/{scan_name(scan[1])}": plan.work(name, scan, "slab") for scan in everyone},
    }


rule summarise_fod:
    input:
        needs("summarise_fod"),
    output:
        metrics="results/studies/{study}/metrics.tsv",
        section="results/studies/{study}/section.html",
    log:
        "results/logs/summarise_fod/{study}.log",
    wildcard_constraints:
        study=studies_of("fod"),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(2000),
        runtime=scaled(10, 0.0005),
    params:
        args=summarise_fod_args,
        code=code("summarise_fod.py"),
    script:
        "../scripts/summarise_fod.py"
