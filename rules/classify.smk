# Patients against controls: a study's dataset, each method on its splits, the scores, and models on new scans.

from dataclasses import replace

from kqfold.studies.classify.extracted import ProfileSource
from kqfold.workflow.classify import applied_atlas, compared_methods

try:
    COMPARED = compared_methods(plan)
except InputError as error:
    sys.exit(f"{FAILED}{error}")


def extraction(atlas, cohort, scans, quality=None):
    """The scans' own files are left out, so that they are no inputs of a job that reads only their tracts."""
    entries = [replace(plan.scans[cohort][scan], files=None) for scan in scans]
    if not plan.images(cohort):
        return ProfileSource(entries, settings.cohorts[cohort].nodes, node_range=settings.cohorts[cohort].node_range)
    return ProfileSource(entries, [tracts_folder(atlas, cohort, scan) for scan in scans], quality)


def classify_dataset(study):
    return Path(f"results/work/studies/{study}/dataset.safetensors")


def classify_gather_args(wildcards):
    study = settings.studies[wildcards.study]
    cohorts = [
        extraction(study.extraction, cohort, plan.scans[cohort], Path(f"results/cohorts/{cohort}/qc.tsv"))
        for cohort in study.cohorts
    ]
    return {"study": study.narrowed(), "cohorts": cohorts}


rule classify_gather:
    input:
        needs("classify_gather"),
    output:
        out="results/work/studies/{study}/dataset.safetensors",
    log:
        "results/logs/classify_gather/{study}.log",
    wildcard_constraints:
        study=studies_of("classify"),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(2000, 50),
        runtime=scaled(10),
    params:
        **stage("studies.classify.prepare:gather_dataset", classify_gather_args),
    script:
        "../scripts/run_stage.py"


def classifier(wildcards):
    return COMPARED[wildcards.study][wildcards.method]


def classify_fit_args(wildcards):
    study = settings.studies[wildcards.study]
    return {
        "study": study.narrowed(classifier(wildcards)),
        "dataset_file": classify_dataset(wildcards.study),
        "simulated": settings.cohorts[study.cohort].simulated,
        "people": training_people(plan, wildcards.study),
    }


def classify_minutes(wildcards, attempt):
    """Allows a minute for each hundred scans and training, and ten at the paper's size."""
    study = classify_fit_args(wildcards)["study"]
    trainings = study.folds * (study.repeats + study.shuffles) + 10
    each = len(plan.scans[study.cohort]) / (10 if classifier(wildcards).size == "paper" else 100)
    return attempt * min(15 + round(trainings * each), 1440)


rule classify_fit:
    input:
        needs("classify_fit"),
    output:
        outcomes_file="results/work/studies/{study}/outcomes/{method}.safetensors",
        model=directory("results/studies/{study}/models/all/{method}"),
    log:
        "results/logs/classify_fit/{study}/{method}.log",
    wildcard_constraints:
        study=studies_of("classify"),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(4000, 10),
        runtime=classify_minutes,
        gpu=lambda wildcards: gpus_for(method_record("classify", classifier(wildcards).method)),
    params:
        **stage(
            "studies.classify.train:fit_method",
            classify_fit_args,
            lambda wildcards: locate("classify", classifier(wildcards).method),
        ),
    script:
        "../scripts/run_stage.py"


def classify_summarise_args(wildcards):
    name, study = wildcards.study, settings.studies[wildcards.study]
    return {
        "name": name,
        "study": study,
        "simulated": tuple(settings.cohorts[cohort].simulated for cohort in (study.cohort, study.cohorts[-1])),
        "dataset": classify_dataset(name),
        "outcomes": {
            method: Path(f"results/work/studies/{name}/outcomes/{method}.safetensors") for method in COMPARED[name]
        },
        "models": {method: plan.model(name, *study.conditions, method) for method in COMPARED[name]},
        "tracts": {
            f"{cohort}/{scan_name(scan)}": tracts_folder(study.extraction, cohort, scan)
            for cohort in study.cohorts
            for scan in plan.images(cohort)
        },
    }


rule classify_summarise:
    input:
        needs("classify_summarise"),
    output:
        metrics="results/studies/{study}/metrics.tsv",
        drivers="results/studies/{study}/drivers.tsv",
        section="results/studies/{study}/section.html",
    log:
        "results/logs/classify_summarise/{study}.log",
    wildcard_constraints:
        study=studies_of("classify"),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(2000, 10),
        runtime=scaled(10),
    params:
        **stage("studies.classify.summarise:summarise_classify", classify_summarise_args),
    script:
        "../scripts/run_stage.py"


def classify_apply_args(application, scans):
    cohort = settings.apply[application].cohort
    return {
        "model": plan.applied[application].folder,
        "scans": extraction(applied_atlas(plan, application), cohort, scans),
    }


def classify_scan_args(wildcards):
    return classify_apply_args(wildcards.application, [wildcards.scan])


ON_IMAGES = {
    name: bool(plan.images(settings.apply[name].cohort))
    for name, applied in plan.applied.items()
    if applied.task == "classify"
}


rule classify_apply:
    input:
        needs("classify_apply"),
    output:
        outs=["results/apply/{application}/{scan}_prediction.json"],
    log:
        "results/logs/classify_apply/{application}/{scan}.log",
    wildcard_constraints:
        application=one_of(name for name, images in ON_IMAGES.items() if images),
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(2000),
        runtime=scaled(5),
    params:
        **stage("stages.classify:classify_extracted", classify_scan_args, applied_class),
    script:
        "../scripts/run_stage.py"


# Ready-made profiles all lie in one file, so one job scores them all.
for name in [name for name, images in ON_IMAGES.items() if not images]:
    arguments = classify_apply_args(name, plan.scans[settings.apply[name].cohort])

    rule:
        name:
            f"classify_profiles_{bids_label(name)}"
        input:
            needs(f"classify_profiles_{bids_label(name)}"),
        output:
            outs=list(sidecars_of(name).values()),
        log:
            f"results/logs/classify_apply/{name}.log",
        conda:
            "../envs/kqfold.yaml"
        threads: 1
        resources:
            mem_mb=scaled(2000, 50),
            runtime=scaled(20),
        params:
            **stage(
                "stages.classify:classify_extracted",
                lambda wildcards, arguments=arguments: arguments,
                lambda wildcards, name=name: plan.applied[name].located,
            ),
        script:
            "../scripts/run_stage.py"
