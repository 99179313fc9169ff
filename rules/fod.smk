# An FOD study, from full scans to its scores, and FOD models on new scans.
# Only the slab and the responses read the whole scan, and neither waits for another scan, so a download can go at once.

from kqfold.studies.fod.settings import PATCHES


def slab_args(wildcards):
    return {"scan": plan.cohort_scan(*member(wildcards)), "region": settings.studies[wildcards.study].region}


rule slab:
    input:
        needs("slab"),
    output:
        out=directory("results/work/studies/{study}/{cohort}/{scan}/slab"),
    log:
        "results/logs/slab/{study}/{cohort}/{scan}.log",
    priority: 1
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000, 1),
        runtime=scaled(5, 0.005),
    params:
        **stage("studies.fod.prepare:cut_slab", slab_args),
    script:
        "../scripts/run_stage.py"


def mrtrix_responses_args(wildcards):
    return {"scan": plan.cohort_scan(*member(wildcards)), "backend": "mrtrix"}


rule mrtrix_responses:
    input:
        needs("mrtrix_responses"),
    output:
        out=directory("results/work/mrtrix/{cohort}/{scan}"),
    log:
        "results/logs/mrtrix_responses/{cohort}/{scan}.log",
    priority: 1
    conda:
        "../envs/kqfold.yaml"
    threads: 4
    resources:
        mem_mb=scaled(2000, 8),
        runtime=scaled(10, 0.02),
    params:
        **stage("studies.fod.prepare:scan_responses", mrtrix_responses_args),
    script:
        "../scripts/run_stage.py"


def own_responses(study, scan):
    if settings.studies[study].backend == "mrtrix":
        return Path("results/work/mrtrix", *scan)
    return plan.cohort_scan(*scan).folder


def group_responses(study):
    """The training subjects' mean, if the study uses one and has any."""
    is_used = settings.studies[study].responses == "training" and plan.parts[study]["train"]
    return Path(f"results/studies/{study}/responses") if is_used else None


def study_responses_args(wildcards):
    return {"folders": [own_responses(wildcards.study, scan) for scan in plan.members(wildcards.study, "train")]}


rule study_responses:
    input:
        needs("study_responses"),
    output:
        out=directory("results/studies/{study}/responses"),
    log:
        "results/logs/study_responses/{study}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000),
        runtime=scaled(5),
    params:
        **stage("studies.fod.prepare:group_responses", study_responses_args),
    script:
        "../scripts/run_stage.py"


def reference_args(wildcards):
    study = settings.studies[wildcards.study]
    return {
        "slab_folder": plan.work(wildcards.study, member(wildcards), "slab"),
        "responses": group_responses(wildcards.study) or own_responses(wildcards.study, member(wildcards)),
        "backend": study.backend,
        "patch_only": study.region.extent == "patch",
    }


rule reference:
    input:
        needs("reference"),
    output:
        out=directory("results/work/studies/{study}/{cohort}/{scan}/target"),
        image="results/studies/{study}/{cohort}/{scan}_label-WM_desc-reference_fod.nii.gz",
        side_outputs="results/studies/{study}/{cohort}/{scan}_label-WM_desc-reference_fod.json",
    log:
        "results/logs/reference/{study}/{cohort}/{scan}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000, 3),
        runtime=scaled(5, 0.1),
    params:
        **stage("studies.fod.prepare:fit_reference", reference_args),
    script:
        "../scripts/run_stage.py"


def short_scan(study, condition, scan):
    return plan.work(study, scan, f"short/{condition}")


def undersample_args(wildcards):
    study = settings.studies[wildcards.study]
    return {
        "slab_folder": plan.work(wildcards.study, member(wildcards), "slab"),
        "scheme": study.scheme(wildcards.condition),
        "responses": group_responses(wildcards.study),
        "backend": study.backend,
    }


rule undersample:
    input:
        needs("undersample"),
    output:
        out=directory("results/work/studies/{study}/{cohort}/{scan}/short/{condition}"),
    log:
        "results/logs/undersample/{study}/{condition}/{cohort}/{scan}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000, 5),
        runtime=scaled(5, 0.1),
    params:
        **stage("studies.fod.prepare:write_short_scan", undersample_args),
    script:
        "../scripts/run_stage.py"


def training_minutes(wildcards, attempt):
    """A day at most: a job that runs out of time resumes from its checkpoint."""
    per_scan = by_size(1, 60)(wildcards, attempt)
    return min(15 + per_scan * len(plan.scans[settings.studies[wildcards.study].cohort]), 1440)


def train_fod_args(wildcards):
    study = settings.studies[wildcards.study]
    training, validation, tested = (
        [
            (short_scan(wildcards.study, wildcards.condition, scan), plan.work(wildcards.study, scan, "target"))
            for scan in plan.members(wildcards.study, part)
        ]
        for part in ("train", "validation", "test")
    )
    fixed = study.region.extent == "patch"
    return {
        "settings": study.method(wildcards.method),
        "training": training,
        "validation": validation,
        "patches": study.patches or (1 if fixed else PATCHES),
        "patch_only": fixed,
        "responses": group_responses(wildcards.study),
        "simulated": settings.cohorts[study.cohort].simulated,
        "people": training_people(plan, wildcards.study),
        "tested": [] if training else tested[:1],
    }


rule train_fod:
    input:
        needs("train_fod"),
    output:
        out=directory("results/studies/{study}/models/{condition}/{method}"),
    log:
        "results/logs/train_fod/{study}/{condition}/{method}.log",
    wildcard_constraints:
        study=studies_of("fod"),
    conda:
        "../envs/kqfold.yaml"
    threads: settings.training_threads
    resources:
        mem_mb=by_size(4000, 16000),
        runtime=training_minutes,
        gpu=method_gpus,
    params:
        **stage("studies.fod.train:train_fod", train_fod_args, method_class),
    script:
        "../scripts/run_stage.py"


def predicted_image(study, condition, method, scan):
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
        side_outputs="results/studies/{study}/{cohort}/{scan}_acq-{acq}_rec-{rec}_label-WM_fod.json",
    log:
        "results/logs/evaluate_fod/{study}/{acq}/{rec}/{cohort}/{scan}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(4000, 5),
        runtime=scaled(10, 0.3),
        gpu=lambda wildcards: gpus_for(study_record(wildcards.study, run_of(wildcards)[1])),
    params:
        **stage(
            "studies.fod.evaluate:evaluate_fod",
            evaluate_fod_args,
            lambda wildcards: plan.located(wildcards.study, run_of(wildcards)[1]),
        ),
    script:
        "../scripts/run_stage.py"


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
                run: {scan_name(scan[1]): predicted_image(name, condition, run, scan) for scan in tests} for run in runs
            }
            for condition in study.conditions
        },
        "example": (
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
        **stage("studies.fod.summarise:summarise_fod", summarise_fod_args),
    script:
        "../scripts/run_stage.py"


def apply_fod_args(wildcards):
    application, applied = settings.apply[wildcards.application], plan.applied[wildcards.application]
    return {
        "scan": applied_scan(wildcards),
        "model": applied.folder or applied.method,
        "responses": application.responses or (None if applied.folder else "typical"),
    }


def apply_fod_reads(wildcards):
    """A method that is applied by name reads its shipped weights."""
    applied = plan.applied[wildcards.application]
    return apply_fod_args(wildcards), applied.folder or applied.record.shipped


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
    threads: 1
    resources:
        mem_mb=scaled(4000, 4),
        runtime=scaled(15, 0.1),
        gpu=applied_gpus,
    params:
        **stage("stages.reconstruct:apply_fod", apply_fod_args, applied_class),
    script:
        "../scripts/run_stage.py"
