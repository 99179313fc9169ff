"""`kqfold run`."""

import argparse
import os
import sys
from pathlib import Path

import typer
from platformdirs import user_cache_path

from kqfold import threads
from kqfold.files import is_writable

# Every option but --help is Snakemake's.
PASS_THROUGH = {
    "allow_extra_args": True,
    "allow_interspersed_args": False,
    "ignore_unknown_options": True,
    "help_option_names": ["--help", "-h"],
}
_SETS_CORES = ("-c", "--cores", "-j", "--jobs", "--profile", "--workflow-profile", "-e", "--executor")


def run(context: typer.Context) -> None:
    """The workflow, in this folder. It writes results/report.html.

    It takes all of Snakemake's options, which `snakemake --help` lists. The usual ones:

    --configfile FILE         by default config.yaml here, or else the demo
    --cores N                 by default all that are allocated
    --dry-run                 list the jobs, and run none
    --keep-going              after a failure, finish the other jobs
    --profile profiles/slurm  submit the jobs to SLURM
    --resources mem_mb=N      by default this machine's memory
    --unlock                  after a cluster run was killed

    The exit status is 0 if all is done, 1 after an error, and 3 if scans were set aside and the rest is done.
    """
    if not set(context.help_option_names).isdisjoint(context.args):  # Typer stops looking at the first target
        typer.echo(context.get_help())
        return
    command = snakemake_command(context.args)
    check_configfiles(command)
    if not is_writable(user_cache_path()):  # as in a container; Snakemake would stop
        os.environ["XDG_CACHE_HOME"] = str(Path(".snakemake/cache").absolute())
    os.execv(command[0], command)  # so that signals and the exit status are Snakemake's own


def snakemake_command(arguments: list[str]) -> list[str]:
    """With -P, a folder here that has a library's name, such as a model's, is not imported in its place."""
    folder = workflow_folder()
    sets_cores = "SNAKEMAKE_PROFILE" in os.environ or any(word.startswith(_SETS_CORES) for word in arguments)
    return [
        *(sys.executable, "-P", "-m", "snakemake", f"--snakefile={folder / 'Snakefile'}"),
        *([] if sets_cores else [f"--cores={threads.allocated()}"]),
        *(_bundled(word, folder) for word in arguments),
    ]


def check_configfiles(command: list[str]) -> None:
    """Refuse a config file that Snakemake would stop at with an error of its own."""
    from kqfold.workflow.configfile import check_for_snakemake

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", type=Path, default=[])
    for path in parser.parse_known_args(command)[0].configfile:
        if path.is_file():  # Snakemake names one that is missing
            check_for_snakemake(path)


def workflow_folder() -> Path:
    """The wheel's copy of the workflow, or the checkout of an editable install."""
    package = Path(__file__).resolve().parents[1]
    return package / "_workflow" if (package / "_workflow").is_dir() else package.parents[1]


def _bundled(word: str, folder: Path) -> str:
    """`profiles/slurm` and `examples/hcp.yaml` are the workflow's own, unless the user's folder has them."""
    option, equals, value = word.rpartition("=")
    if value.startswith(("profiles/", "examples/")) and not Path(value).exists() and (folder / value).exists():
        return f"{option}{equals}{folder / value}"
    return word
