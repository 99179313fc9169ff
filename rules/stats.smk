# Statistics: a linear model of a cohort's tract profiles.


def stats_args(wildcards):
    analysis = settings.stats[wildcards.analysis]
    if analysis.profiles in settings.apply:
        return {
            "profiles": Path(f"results/apply/{analysis.profiles}/profiles.tsv"),
            "subjects": None,
            "analysis": analysis,
        }
    cohort = settings.cohorts[analysis.profiles]
    return {"profiles": cohort.nodes, "subjects": cohort.subjects, "analysis": analysis}


rule stats:
    input:
        needs("stats"),
    output:
        page=report("results/stats/{analysis}/report.html", category="Statistics"),
    log:
        "results/logs/stats/{analysis}.log",
    wildcard_constraints:
        analysis=one_of(settings.stats),
    conda:
        "../envs/kqfold.yaml"
    threads: 2
    resources:
        mem_mb=scaled(2000, 10),
        runtime=scaled(15, 0.02),
    params:
        **stage("stages.stats:cohort_stats", stats_args),
    script:
        "../scripts/run_stage.py"
