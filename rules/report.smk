# The page and tables that a run ends in, the removal of results that are no longer wanted, and the run's last lines.

from kqfold.bids_uris import WORKING_FOLDER, dataset_links
from kqfold.workflow.folders import REMOVED, SET_ASIDE
from kqfold.workflow.leftovers import Leftovers
from kqfold.workflow.needs import paths_in


def scored_scans(name):
    """The scans behind a study's scores, under the word that their conditions start with, if they have one."""
    study = settings.studies[name]
    if name in plan.parts:
        whole, members = {cohort: cohort for cohort in getattr(study, "also_test", ())}, {
            "": plan.members(name, "test")
        }
    else:
        whole, members = dict(zip(("", "external"), study.cohorts, strict=False)), {}
    members |= {word: [(cohort, scan) for scan in plan.scans[cohort]] for word, cohort in whole.items()}
    return {
        word: [(cohort, scan_name(scan), plan.scans[cohort][scan].subject) for cohort, scan in scans]
        for word, scans in members.items()
    }


def datasets():
    """The folders that are BIDS derivatives, each with the links that its sidecars may name."""
    cohorts = {f"results/cohorts/{name}": name for name in settings.cohorts if plan.images(name)}
    cohorts |= {
        f"results/studies/{name}/{each}": each for name in plan.parts for each in settings.studies[name].cohorts
    }
    cohorts |= {f"results/apply/{name}": item.cohort for name, item in settings.apply.items()}
    cohorts |= {f"results/plan/{name}": item.cohort for name, item in settings.plan.items()}
    links = {
        name: dataset_links(map(Path, ["/", *paths_in([entry.files for entry in scans.values()])]))
        for name, scans in plan.scans.items()
    }
    return {
        folder: links[cohort] | {WORKING_FOLDER: os.path.relpath(".", folder)} for folder, cohort in cohorts.items()
    }


def summary_args(wildcards):
    return {
        "studies": {
            name: {
                "metrics": Path(f"results/studies/{name}/metrics.tsv"),
                "section": Path(f"results/studies/{name}/section.html"),
                "cohorts": study.cohorts,
                "scored": scored_scans(name),
            }
            for name, study in settings.studies.items()
        },
        "cohorts": {
            name: {
                "simulated": cohort.simulated,
                "notes": cohort.notes(plan.source_folder(name)),
                "qc_folders": qc_folders(name),
            }
            for name, cohort in settings.cohorts.items()
        },
        "applications": {
            name: {"cohort": item.cohort, "sidecars": sidecars_of(name)} for name, item in settings.apply.items()
        },
        "plans": {
            name: {
                "cohort": item.cohort,
                "sidecars": plan_sidecars(name),
                "section": Path(f"results/plan/{name}/section.html"),
            }
            for name, item in settings.plan.items()
        },
        "datasets": datasets(),
        "analyses": {name: Path(f"results/stats/{name}/report.html") for name in settings.stats},
        "leaks": split_warnings(plan),
    }


def summary_reads(wildcards):
    quality = [Path(f"results/cohorts/{name}/qc.tsv") for name in settings.cohorts if plan.images(name)]
    return summary_args(wildcards), quality, [Path(f"results/apply/{name}/scans.tsv") for name in settings.apply]


rule summary:
    input:
        needs("summary", summary_reads),
    output:
        page=report("results/report.html", category="Report"),
        metrics=report("results/metrics.tsv", category="Scores"),
        set_aside=SET_ASIDE,
    log:
        "results/logs/summary/all.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000, 5),
        runtime=scaled(5),
    params:
        **stage("stages.summary:summarise_run", summary_args),
    script:
        "../scripts/run_stage.py"


def applied_table_args(wildcards):
    return {
        "qc_folders": qc_folders(settings.apply[wildcards.application].cohort),
        "sidecars": sidecars_of(wildcards.application),
    }


rule applied_table:
    input:
        needs("applied_table"),
    output:
        out="results/apply/{application}/scans.tsv",
    log:
        "results/logs/applied_table/{application}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000),
        runtime=scaled(5),
    params:
        **stage("stages.scan_tables:scan_table", applied_table_args),
    script:
        "../scripts/run_stage.py"


def is_whole_run():
    asked = workflow.dag_settings
    in_part = asked.until or asked.omit_from or asked.batch or asked.allowed_rules
    return workflow.is_main_process and set(asked.targets) <= {"all"} and not in_part


def leftovers():
    return Leftovers(config["file"], [*TARGETS, *rules.check.output])


if workflow.is_main_process:
    STARTED = Path(records.OUT_OF_DATE).stat().st_mtime_ns


def ending_if_needed(wildcards):
    """With nothing to be done Snakemake calls no handler, and the run would end unlike the one that did the work."""
    has_news = not workflow.output_settings.dryrun and (last_lines.set_aside() or leftovers().unwanted)
    return rules.ending.output if has_news else []


rule ending:
    input:
        records.OUT_OF_DATE,
    output:
        touch(".snakemake/ended"),
    localrule: True


onsuccess:
    if is_whole_run():
        moved, set_aside = leftovers().move(), last_lines.set_aside()
        said = (
            [f"kqfold: {moved} file(s) that the config no longer asks for were moved to {REMOVED}."]
            if moved
            else []
        )
        last_lines.print_last([f"kqfold: the report is {rules.summary.output.page}", *said, *set_aside])
        if set_aside:
            sys.exit(last_lines.SET_ASIDE_STATUS)


onerror:
    last_lines.print_last(last_lines.failures(STARTED))
