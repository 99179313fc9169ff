# The config, the plan, and what the rules share.
#
# Each rule names its stage, a library function, and has a function that gives the stage's arguments. `stage` makes both
# into parameters, so that a changed setting or changed library code reruns the jobs that use it. `needs` makes the paths
# among the arguments its inputs, and reruns it for changed contents and missing files.

import os
import re
import sys
from pathlib import Path

from snakemake.settings.enums import RerunTrigger

from kqfold.errors import InputError
from kqfold.methods.registry import locate, method_record
from kqfold.methods.trust import trust
from kqfold.settings import NAME_PATTERN
from kqfold.sources.base import bids_label
from kqfold.workflow import last_lines, lock, records
from kqfold.workflow.code import PACKAGE, digest
from kqfold.workflow.configfile import read_config
from kqfold.workflow.folders import is_result
from kqfold.workflow.forking import forking
from kqfold.workflow.guards import check_run
from kqfold.workflow.job import FAILED
from kqfold.workflow.leakage import split_warnings, training_people
from kqfold.workflow.machine import local_resources
from kqfold.workflow.needs import scaled
from kqfold.workflow.plan import PREPROCESSED, Plan, inputs_of, scan_name

ROOT = Path(workflow.basedir)

# Snakemake's own reading of the files turns 010 into 8. The demo is used only where the user has no config at all.
config_files = workflow.config_settings.configfiles
if not config_files and "cohorts" not in config:
    config_files = [next(path for path in (Path("config.yaml"), ROOT / "config.yaml") if path.exists())]
try:
    settings = read_config(config_files, workflow.config_settings.config)
    plan = Plan(settings, offline=workflow.output_settings.dryrun or not workflow.is_main_process)
    trust(settings.own_methods, Path.cwd())
    if workflow.is_main_process:
        check_run(plan, workflow.output_settings.dryrun)
except InputError as error:
    sys.exit(f"{FAILED}{error}")
if workflow.is_main_process:
    lock.release_if_dead()
    records.renew_out_of_date()
    # A run has no limit on nodes only if it is local. The user's own --resources come first.
    if workflow.resource_settings.nodes is None:
        for name, amount in local_resources().items():
            if name not in workflow.global_resources.keys():
                workflow.register_resource(name, amount)
os.environ["KQFOLD_PACKAGE"] = str(PACKAGE)  # envs/kqfold.post-deploy.sh links it into the conda environment
config["device"], config["trust"] = settings.device, settings.own_methods
config["file"] = os.path.relpath(Path(config_files[0]).resolve()) if config_files else ""
GPUS = int(settings.device == "cuda")
TARGETS = ["results/report.html", "results/metrics.tsv"]  # a rule file adds those that the report does not read


def one_of(names):
    """A wildcard constraint that matches just these names."""
    return "|".join(map(re.escape, names)) or "(?!)"


def studies_of(task):
    return one_of(name for name, study in settings.studies.items() if study.task == task)


def cohorts_of(source):
    return one_of(name for name, cohort in settings.cohorts.items() if cohort.source == source)


def applications_of(task):
    return one_of(name for name, applied in plan.applied.items() if applied.output == task)


def needs(rule_name, reads=None):
    """A rule's input function: the paths among its arguments, or else among `reads(wildcards)`.

    It also makes the job run if its record is out of date. The dates of users' files then count for nothing.
    """

    def inputs(wildcards):
        own = getattr(rules, rule_name)
        args = own.params.args(wildcards)
        paths = inputs_of(reads(wildcards) if reads else args)
        by_settings = RerunTrigger.PARAMS in workflow.dag_settings.rerun_triggers
        is_current = not workflow.is_main_process or records.is_current(
            str(own.output[0]).format_map(dict(wildcards.items())),
            records.settings_digest(args, own.params.code(wildcards)) if by_settings else None,
            paths,
        )
        for path in (path for path in paths if not is_result(path)):
            last_lines.note_if_absent(path)
        dated = [path if is_result(path) else ancient(path) for path in paths]
        return [*dated, ancient(records.OUT_OF_DATE) if is_current else records.OUT_OF_DATE]

    return inputs


def stage(function, args, method=None):
    """A rule's parameters for scripts/run_stage.py, which calls `function(**args(wildcards), **named outputs)`.

    `function` is a `module:name` under kqfold. `code` is the digest of its module and all that this imports, with the
    `module:Class`, or the list of them, that `method(wildcards)` names.
    """
    function = f"kqfold.{function}"

    def code(wildcards):
        methods = method(wildcards) if method else []
        return digest(function, *([methods] if isinstance(methods, str) else methods))

    return {"function": function, "args": args, "code": code}


def method_class(wildcards):
    return plan.located(wildcards.study, wildcards.method)


def gpus_for(record):
    return GPUS if record.network else 0


def study_record(study, run):
    """The registry's record of the method behind one of a study's runs."""
    return method_record(settings.studies[study].task, settings.studies[study].method(run).method)


def method_gpus(wildcards):
    return gpus_for(study_record(wildcards.study, wildcards.method))


def member(wildcards):
    return wildcards.cohort, wildcards.scan


def by_size(small, paper):
    """A resource that follows the size of the job's method, and grows with each attempt."""

    def resource(wildcards, attempt):
        return (
            attempt * {"small": small, "paper": paper}[settings.studies[wildcards.study].method(wildcards.method).size]
        )

    return resource


# By task, how the name of a scan's sidecar ends. Its Summary and Notes make the scan's row in the report.
# It is the one output that a rule declares, because a scan that is set aside has no other.
APPLIED = {"fod": "label-WM_fod.json", "upsample": "desc-upsampled_dwi.json", "classify": "prediction.json"}
APPLIED |= {"bundles": "bundles.json", "tracts": "tensors.json"}


def applied_scan(wildcards):
    return plan.cohort_scan(settings.apply[wildcards.application].cohort, wildcards.scan)


def applied_class(wildcards):
    return plan.applied[wildcards.application].located


def applied_gpus(wildcards):
    return gpus_for(plan.applied[wildcards.application].record)


def sidecars_of(application):
    ending = APPLIED[plan.applied[application].output]
    scans = usable(settings.apply[application].cohort)
    return {scan_name(scan): Path(f"results/apply/{application}/{scan}_{ending}") for scan in scans}


wildcard_constraints:
    cohort=NAME_PATTERN,
    study=NAME_PATTERN,
    application=NAME_PATTERN,
    condition=NAME_PATTERN,
    method=NAME_PATTERN,
    scan=r"sub-[A-Za-z0-9]+(?:/ses-[A-Za-z0-9]+)?/dwi/sub-[A-Za-z0-9]+(?:_(?:ses|run)-[A-Za-z0-9]+)*",


onstart:
    # Under a limit on the rate of jobs, each finished job leaves a timer that wakes the scheduler every second from then
    # on, which soon takes a whole core. Snakemake's default, 100 a second, is never reached here, so that one is lifted.
    # No setting can do it: the option has no value for none, and a timer of a longer span would hold up the exit.
    rate = workflow.scheduling_settings.max_jobs_per_timespan
    if rate and (rate.max_jobs, rate.timespan) == (100, 1):
        workflow.scheduler.job_rate_limiter = None
    if workflow.local_exec:
        lock.record_owner()
        globals()["script"] = forking(script, len(workflow.dag))
    for name, cohort in settings.cohorts.items():
        for note in cohort.notes(plan.source_folder(name)):
            logger.warning(f"cohorts.{name}: {note}")
    for warning in split_warnings(plan):
        logger.warning(warning)
