# The page and the table that a run ends in.


def summary_args(wildcards):
    return {
        "studies": [
            (Path(f"results/studies/{name}/metrics.tsv"), Path(f"results/studies/{name}/section.html"))
            for name in settings.studies
        ],
        "cohorts": [
            {
                "name": name,
                "simulated": cohort.simulated,
                "notes": cohort.notes(plan.source_folder(name)),
                "surveys": surveys_of(name),
            }
            for name, cohort in settings.cohorts.items()
        ],
        "applications": {name: sidecars_of(name) for name in settings.apply},
        "datasets": [
            *(f"results/cohorts/{name}" for name in settings.cohorts if plan.images(name)),
            *(f"results/studies/{name}/{cohort}" for name in plan.parts for cohort in settings.studies[name].cohorts),
            *(f"results/apply/{name}" for name in settings.apply),
        ],
    }


rule summary:
    input:
        needs(summary_args),
        [f"results/cohorts/{name}/qc.tsv" for name in settings.cohorts if plan.images(name)],
        [f"results/apply/{name}/scans.tsv" for name in settings.apply],
    output:
        page=report("results/report.html", category="Report"),
        metrics=report("results/metrics.tsv", category="Scores"),
    log:
        "results/logs/summary/all.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000, 5),
        runtime=scaled(5),
    params:
        args=summary_args,
        code=code("report.py"),
    script:
        "../scripts/report.py"
