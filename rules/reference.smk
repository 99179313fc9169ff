# The ground truth of FOD studies: a slab of each scan, responses, and MSMT-CSD.
# Only the slab and the responses read the whole scan, and neither waits for another scan, so a download can go at once.


def slab_args(wildcards):
    return {"scan": plan.surveyed(*member(wildcards)), "region": settings.studies[wildcards.study].region}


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
        args=slab_args,
        code=code("slab.py"),
    script:
        "../scripts/slab.py"


def mrtrix_responses_args(wildcards):
    return {"scan": plan.surveyed(*member(wildcards)), "backend": "mrtrix"}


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
        args=mrtrix_responses_args,
        code=code("scan_responses.py"),
    script:
        "../scripts/scan_responses.py"


def own_responses(study, scan):
    if settings.studies[study].backend == "mrtrix":
        return Path("results/work/mrtrix", *scan)
    return plan.surveyed(*scan).folder


def group_responses(study):
    """The training subjects' mean, if the study uses one."""
    return Path(f"results/studies/{study}/responses") if settings.studies[study].responses == "training" else None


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
        args=study_responses_args,
        code=code("group_responses.py"),
    script:
        "../scripts/group_responses.py"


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
        sidecar_too="results/studies/{study}/{cohort}/{scan}_label-WM_desc-reference_fod.json",
    log:
        "results/logs/reference/{study}/{cohort}/{scan}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000, 3),
        runtime=scaled(5, 0.1),
    params:
        args=reference_args,
        code=code("reference.py"),
    script:
        "../scripts/reference.py"
