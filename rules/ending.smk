# How a run ends: what the config no longer asks for leaves the results, and the last lines say what went wrong.

from kqfold.workflow.folders import REMOVED
from kqfold.workflow.leftovers import Leftovers

TARGETS = [
    "results/report.html",
    "results/metrics.tsv",
    *TRACT_PAGES,
    *(f"results/pretrained/{name}" for name in settings.pretrain),
]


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
        last_lines.print_last([*said, *set_aside])
        if set_aside:
            sys.exit(last_lines.SET_ASIDE_STATUS)


onerror:
    last_lines.print_last(last_lines.failures(STARTED))
