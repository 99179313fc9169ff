# The config, the plan, and what the rules share.
#
# Each rule has a function that gives its stage's arguments. They are the rule's `args` parameter, so a changed setting
# reruns the jobs that use it, and the paths among them are its inputs. `code` does the same for changed library code.

import os
import re
import sys
from pathlib import Path

from kqfold.errors import InputError
from kqfold.methods.registry import CLASSICAL, SHIPPED, locate
from kqfold.settings import NAME_PATTERN
from kqfold.sources.base import bids_label
from kqfold.workflow import lock
from kqfold.workflow.code import PACKAGE, digest
from kqfold.workflow.configfile import read_config
from kqfold.workflow.job import FAILED
from kqfold.workflow.needs import scaled
from kqfold.workflow.plan import PREPROCESSED, Plan, inputs_of, is_result, scan_name
from kqfold.workflow.starts import check_starts, training_people

ROOT = Path(workflow.basedir)
sys.path.append(str(Path.cwd()))  # where users' own methods lie

# Snakemake's own reading of the files turns 010 into 8. The demo is used only where the user has no config at all.
config_files = workflow.config_settings.configfiles
if not config_files and "cohorts" not in config:
    config_files = [next(path for path in (Path("config.yaml"), ROOT / "config.yaml") if path.exists())]
try:
    settings = read_config(config_files, workflow.config_settings.config)
    plan = Plan(settings, offline=workflow.output_settings.dryrun or not workflow.is_main_process)
    check_starts(plan)
except InputError as error:
    sys.exit(f"{FAILED}{error}")
if workflow.is_main_process:
    lock.release_if_dead()
os.environ["KQFOLD_PACKAGE"] = str(PACKAGE)  # envs/kqfold.post-deploy.sh links it into the conda environment
config["device"] = settings.device
GPUS = int(settings.device == "cuda")


def one_of(names):
    """A wildcard constraint that matches just these names."""
    return "|".join(map(re.escape, names)) or "(?!)"


def studies_of(task):
    return one_of(name for name, study in settings.studies.items() if study.task == task)


def cohorts_of(source):
    return one_of(name for name, cohort in settings.cohorts.items() if cohort.source == source)


def applications_of(task):
    return one_of(name for name, applied in plan.applied.items() if applied.task == task)


def needs(args):
    """The input function of a job with these arguments."""
    return lambda wildcards: inputs_of(args(wildcards))


def code(script, method=None):
    """The digest of a script and all it imports, with the class that `method(wildcards)` names."""
    return lambda wildcards: digest(ROOT / "scripts" / script, *([method(wildcards)] if method else []))


def method_class(wildcards):
    return plan.located(wildcards.study, wildcards.method)


def gpus_for(method):
    return 0 if method in CLASSICAL else GPUS


def method_gpus(wildcards):
    return gpus_for(settings.studies[wildcards.study].method(wildcards.method).method)


def member(wildcards):
    return wildcards.cohort, wildcards.scan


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
    rate = workflow.scheduling_settings.max_jobs_per_timespan
    if rate and (rate.max_jobs, rate.timespan) == (100, 1):
        workflow.scheduler.job_rate_limiter = None
    if workflow.local_exec:
        lock.record_owner()
    for name, cohort in settings.cohorts.items():
        for note in cohort.notes(plan.source_folder(name)):
            logger.warning(f"cohorts.{name}: {note}")
