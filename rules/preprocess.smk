# Each scan's quality control (the `survey` rule), the check before any long job, and optional preprocessing.


def scan_qc_args(wildcards):
    scan = (plan.cohort_scan if wildcards.state else plan.raw)(*member(wildcards))
    on_disk = not (wildcards.state or settings.cohorts[wildcards.cohort].is_fetched())
    tolerant = on_disk or not plan.is_studied(wildcards.cohort)
    return {
        "files": scan.files,
        "reading": scan.reading,
        "tolerant": tolerant,
        "preprocessed": bool(wildcards.state),
        "steps": () if wildcards.state else settings.cohorts[wildcards.cohort].preprocess,
        "problem": plan.scans[wildcards.cohort][wildcards.scan].problem,
    }


def scan_qc_reads(wildcards):
    args = scan_qc_args(wildcards)
    return [] if args["problem"] else args


rule survey:
    input:
        needs("survey", scan_qc_reads),
    output:
        out=directory("results/work/surveys/{cohort}/{scan}{state}"),
    log:
        "results/logs/survey/{cohort}/{scan}{state}.log",
    wildcard_constraints:
        state=f"|{PREPROCESSED}",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1500, 3),
        runtime=scaled(5, 0.005),
    params:
        **stage("stages.scan_qc:scan_qc", scan_qc_args),
    script:
        "../scripts/run_stage.py"


def check_args(wildcards):
    on_disk = [name for name, cohort in settings.cohorts.items() if not cohort.is_fetched()]
    names = {
        cohort: {f"{cohort}/{scan_name(scan)}": scan for scan in plan.images(cohort)} for cohort in settings.cohorts
    }
    alike = {
        f"studies.{name}": [scan for cohort in study.cohorts for scan in names[cohort]]
        for name, study in settings.studies.items()
        if study.task == "fod"
    }
    # The check opens no model or responses that the run makes: it would have to wait for the jobs that it guards.
    methods = [
        (name, study.task, method.model_copy(update={"start": None}) if is_result(method.start) else method)
        for name, study in settings.studies.items()
        for method in study.methods
    ]
    models = [applied.folder for applied in plan.applied.values()]
    responses = [item.responses for item in settings.apply.values()]
    return {
        "qc_folders": {
            name: plan.raw(cohort, scan).folder for cohort in on_disk for name, scan in names[cohort].items()
        },
        "may_fail": [name for cohort in on_disk if not plan.is_studied(cohort) for name in names[cohort]],
        "alike": alike,
        "methods": methods,
        "models": [folder for folder in models if folder and not is_result(folder)],
        "responses": [folder for folder in responses if folder and not is_result(folder)],
        "device": settings.device,
    }


checkpoint check:
    input:
        needs("check"),
    output:
        out="results/work/checked.txt",
    log:
        "results/logs/check/all.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(4000),
        runtime=scaled(10),
        gpu=GPUS,
    params:
        **stage("stages.check:check", check_args),
    script:
        "../scripts/run_stage.py"


def plans_at_once():
    return workflow.output_settings.dryrun or workflow.dag_settings.until or not workflow.is_main_process


def once_checked(*targets):
    """An input function that asks for the targets only after the check has passed, or at once for -n and --until.

    No job takes the check as an input: a new subject would then rerun them all, and were the input `ancient`,
    Snakemake would overlook their own reasons to rerun.
    """

    def inputs(wildcards):
        checked = rules.check.output if plans_at_once() else checkpoints.check.get().output
        return [*checked, *targets]

    return inputs


def usable(cohort):
    """A cohort's scans, less those that the check sets aside. A plan that can't wait goes by the last check."""
    if plan.is_studied(cohort) or settings.cohorts[cohort].is_fetched() or not plan.images(cohort):
        return list(plan.scans[cohort])
    if not plans_at_once():
        checkpoints.check.get()
    return [scan for scan in plan.scans[cohort] if not plan.is_refused(cohort, scan)]


def preprocess_args(wildcards):
    scan = plan.raw(*member(wildcards))
    return {"files": scan.files, "reading": scan.reading, "steps": settings.cohorts[wildcards.cohort].preprocess}


rule preprocess:
    input:
        needs("preprocess"),
    output:
        image="results/cohorts/{cohort}/{scan}_desc-preproc_dwi.nii.gz",
        side_outputs=multiext(
            "results/cohorts/{cohort}/{scan}_desc-preproc_dwi", ".bval", ".bvec", "_mask.nii.gz", ".json"
        ),
    log:
        "results/logs/preprocess/{cohort}/{scan}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 4
    resources:
        mem_mb=scaled(2000, 12),
        runtime=scaled(20, 0.2),
    params:
        **stage("stages.preprocess:preprocess_in_cohort", preprocess_args),
    script:
        "../scripts/run_stage.py"


def qc_folders(cohort):
    return {scan_name(scan): plan.raw(cohort, scan).folder for scan in plan.images(cohort)}


def quality_args(wildcards):
    return {"qc_folders": qc_folders(wildcards.cohort)}


rule quality:
    input:
        needs("quality"),
    output:
        out="results/cohorts/{cohort}/qc.tsv",
    log:
        "results/logs/quality/{cohort}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000),
        runtime=scaled(5),
    params:
        **stage("stages.scan_tables:scan_table", quality_args),
    script:
        "../scripts/run_stage.py"
