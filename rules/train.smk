# One model folder for each sampling and method of an FOD study.


def by_size(small, paper):
    """A resource that follows the size of the job's method, and grows with each attempt."""

    def resource(wildcards, attempt):
        return (
            attempt * {"small": small, "paper": paper}[settings.studies[wildcards.study].method(wildcards.method).size]
        )

    return resource


def training_minutes(wildcards, attempt):
    """A day at most: a job that runs out of time resumes from its checkpoint."""
    per_scan = by_size(1, 60)(wildcards, attempt)
    return min(15 + per_scan * len(plan.scans[settings.studies[wildcards.study].cohort]), 1440)


def train_fod_args(wildcards):
    study = settings.studies[wildcards.study]
    training, validation = (
        [
            (short_scan(wildcards.study, wildcards.condition, scan), plan.work(wildcards.study, scan, "target"))
            for scan in plan.members(wildcards.study, part)
        ]
        for part in ("train", "validation")
    )
    fixed = study.region.extent == "patch"
    return {
        "settings": study.method(wildcards.method),
        "training": training,
        "validation": validation,
        "patches": study.patches or (1 if fixed else 8),
        "fixed": fixed,
        "responses": group_responses(wildcards.study),
        "simulated": settings.cohorts[study.cohort].simulated,
        "people": training_people(plan, wildcards.study),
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
        args=train_fod_args,
        code=code("train_fod.py", method_class),
    script:
        "../scripts/train_fod.py"
