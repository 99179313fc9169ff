# An upsample study, from full scans to its scores, and its models on new scans.

from typing import get_args

from kqfold.methods.registry import Extra
from kqfold.workflow.upsample import structural_files

try:
    STRUCTURAL = structural_files(plan)
except InputError as error:
    sys.exit(f"{FAILED}{error}")


def upsample_store_args(wildcards):
    study = settings.studies[wildcards.study]
    trains = member(wildcards) in plan.members(wildcards.study, "train", "validation")
    return {
        "scan": plan.cohort_scan(*member(wildcards)),
        "shells": study.input_shells,
        "directions": max(study.train_directions if trains else study.directions),
        "patch2self": study.patch2self,
    }


rule upsample_store:
    input:
        needs("upsample_store"),
    output:
        out=directory("results/work/studies/{study}/{cohort}/{scan}/stored"),
    log:
        "results/logs/upsample_store/{study}/{cohort}/{scan}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1500, 8),
        runtime=scaled(10, 0.2),
    params:
        **stage("studies.upsample.prepare:store_scan", upsample_store_args),
    script:
        "../scripts/run_stage.py"


def upsample_extra_args(wildcards):
    structural, samplings = wildcards.kind == "structural", settings.studies[wildcards.study].samplings
    return {
        "stored": plan.work(wildcards.study, member(wildcards), "stored"),
        "kind": wildcards.kind,
        "structural": STRUCTURAL[member(wildcards)] if structural else None,
        "samplings": [] if structural else [sampling for sampling in samplings if sampling.mode == "multi-shell"],
    }


rule upsample_extra:
    input:
        needs("upsample_extra"),
    output:
        out=directory("results/work/studies/{study}/{cohort}/{scan}/extra/{kind}"),
    log:
        "results/logs/upsample_extra/{study}/{kind}/{cohort}/{scan}.log",
    wildcard_constraints:
        kind=one_of(get_args(Extra)),
    conda:
        "../envs/kqfold.yaml"
    threads: 2
    resources:
        mem_mb=scaled(2000, 4),
        runtime=scaled(20, 0.05),
    params:
        **stage("studies.upsample.prepare:store_extra", upsample_extra_args),
    script:
        "../scripts/run_stage.py"


def upsample_extra_kind(wildcards):
    return settings.studies[wildcards.study].method(wildcards.method).extra


def upsample_train_args(wildcards):
    name, study, kind = wildcards.study, settings.studies[wildcards.study], upsample_extra_kind(wildcards)
    scans = plan.members(name, "train", "validation") if kind else []
    return {
        "settings": study.method(wildcards.method),
        "protocol": study.protocol,
        "training": [plan.work(name, scan, "stored") for scan in plan.members(name, "train")],
        "validation": [plan.work(name, scan, "stored") for scan in plan.members(name, "validation")],
        "simulated": settings.cohorts[study.cohort].simulated,
        "extras": {str(plan.work(name, scan, "stored")): plan.work(name, scan, f"extra/{kind}") for scan in scans},
        "people": training_people(plan, name),
    }


def upsample_train_reads(wildcards):
    """A frozen method's model folder only points to the shipped weights, and all that used it must rerun when they change."""
    return upsample_train_args(wildcards), study_record(wildcards.study, wildcards.method).shipped


rule upsample_train:
    input:
        needs("upsample_train", upsample_train_reads),
    output:
        out=directory("results/studies/{study}/models/{condition}/{method}"),
    log:
        "results/logs/upsample_train/{study}/{condition}/{method}.log",
    wildcard_constraints:
        study=studies_of("upsample"),
    conda:
        "../envs/kqfold.yaml"
    threads: settings.training_threads
    resources:
        mem_mb=by_size(4000, 32000),
        runtime=by_size(120, 1440),
        gpu=method_gpus,
    params:
        **stage("studies.upsample.train:train_upsampler", upsample_train_args, method_class),
    script:
        "../scripts/run_stage.py"


def upsample_evaluate_args(wildcards):
    study, structural = settings.studies[wildcards.study], upsample_extra_kind(wildcards) == "structural"
    return {
        "model": plan.model(wildcards.study, *study.conditions, wildcards.method),
        "stored": plan.work(wildcards.study, member(wildcards), "stored"),
        "samplings": study.samplings,
        "scoring": study.scoring,
        "extra": plan.work(wildcards.study, member(wildcards), "extra/structural") if structural else None,
    }


rule upsample_evaluate:
    input:
        needs("upsample_evaluate"),
    output:
        out=directory("results/work/studies/{study}/{cohort}/{scan}/upsampled/{method}"),
    log:
        "results/logs/upsample_evaluate/{study}/{method}/{cohort}/{scan}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(3000, 5),
        runtime=by_size(120, 1440),
        gpu=method_gpus,
    params:
        **stage("studies.upsample.evaluate:evaluate_upsampler", upsample_evaluate_args, method_class),
    script:
        "../scripts/run_stage.py"


def upsample_summarise_args(wildcards):
    name, study = wildcards.study, settings.studies[wildcards.study]
    tested = {study.test_cohort or study.cohort: plan.members(name, "test")}
    tested |= {cohort: [(cohort, scan) for scan in plan.images(cohort)] for cohort in study.also_test}
    methods = [run.name for run in study.runs]
    return {
        "name": name,
        "study": study,
        "simulated": {cohort: settings.cohorts[cohort].simulated for cohort in study.cohorts},
        "denoised": any("denoise" in settings.cohorts[cohort].preprocess for cohort in study.cohorts),
        "sizes": {part: len(scans) for part, scans in plan.parts[name].items()},
        "models": {method: plan.model(name, *study.conditions, method) for method in methods},
        "results": {
            cohort: {
                method: {scan_name(scan[1]): plan.work(name, scan, f"upsampled/{method}") for scan in scans}
                for method in methods
            }
            for cohort, scans in tested.items()
        },
    }


rule upsample_summarise:
    input:
        needs("upsample_summarise"),
    output:
        metrics="results/studies/{study}/metrics.tsv",
        section="results/studies/{study}/section.html",
    log:
        "results/logs/upsample_summarise/{study}.log",
    wildcard_constraints:
        study=studies_of("upsample"),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(2000),
        runtime=scaled(10),
    params:
        **stage("studies.upsample.summarise:summarise_upsample", upsample_summarise_args),
    script:
        "../scripts/run_stage.py"


def upsample_apply_args(wildcards):
    structural = plan.applied[wildcards.application].extra == "structural"
    return {
        "scan": applied_scan(wildcards),
        "model": plan.applied[wildcards.application].folder,
        "targets": settings.apply[wildcards.application].targets,
        "structural": STRUCTURAL[settings.apply[wildcards.application].cohort, wildcards.scan] if structural else None,
    }


rule upsample_apply:
    input:
        needs("upsample_apply"),
    output:
        sidecar="results/apply/{application}/{scan}_desc-upsampled_dwi.json",
    log:
        "results/logs/upsample_apply/{application}/{scan}.log",
    wildcard_constraints:
        application=applications_of("upsample"),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(4000, 4),
        runtime=scaled(30, 0.2),
        gpu=applied_gpus,
    params:
        **stage("stages.upsample:apply_upsample", upsample_apply_args, applied_class),
    script:
        "../scripts/run_stage.py"
