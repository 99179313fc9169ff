# Short scans, by k-q undersampling of each slab, and their aliased FODs.


def short_scan(study, condition, scan):
    return plan.work(study, scan, f"short/{condition}")


def undersample_args(wildcards):
    study = settings.studies[wildcards.study]
    return {
        "slab": plan.work(wildcards.study, member(wildcards), "slab"),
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
        args=undersample_args,
        code=code("undersample.py"),
    script:
        "../scripts/undersample.py"
