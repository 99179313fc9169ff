"""A local run's jobs as forks of one process that has imported the libraries, which takes longer than a small job.

Each job is still a process of its own. On a cluster, or with conda, a container or modules, Snakemake starts it.
"""

import inspect
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from multiprocessing import forkserver
from types import SimpleNamespace

from snakemake.exceptions import WorkflowError

from kqfold.workflow.job import run_stage

FEWEST_JOBS = 4  # fewer are done before the imports would have paid off
STAGE_SCRIPT = "run_stage.py"
JOB_FIELDS = ("input", "output", "params", "threads", "resources", "log", "config")
OWN_SOFTWARE = ("conda_env", "container_img", "env_modules")


def forking(script: Callable[..., None], jobs: int) -> Callable[..., None]:
    """What a run of so many jobs should call for a rule's `script:`, in place of Snakemake's function of that name."""
    if jobs < FEWEST_JOBS or sys.platform != "linux":  # macOS's system libraries are not safe to fork
        return script
    try:
        _start_server()
    except OSError:  # as when the path of the temporary folder is too long for a socket
        return script
    signature = inspect.signature(script)

    def run(*arguments: object) -> None:
        given = signature.bind(*arguments).arguments
        if not given["path"].endswith(STAGE_SCRIPT) or any(given[name] for name in OWN_SOFTWARE):
            return script(*arguments)
        job = SimpleNamespace(rule=given["rulename"], **{name: given[name] for name in JOB_FIELDS})
        process = multiprocessing.get_context("forkserver").Process(target=_run, args=[job])
        process.start()
        process.join()
        if status := process.exitcode:
            raise WorkflowError(f"The job was killed by signal {-status}." if status < 0 else "The job failed.")
        return None

    return run


def _start_server() -> None:
    # With a safe path, a file in the run's folder that has a library's name is not imported in its place.
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        forkserver.set_forkserver_preload(["kqfold.workflow.preloaded"])
        forkserver.ensure_running()
    finally:
        del os.environ["PYTHONSAFEPATH"]


def _run(job: SimpleNamespace) -> None:
    os.environ.pop("PYTHONSAFEPATH", None)  # MRtrix3's scripts import from their own folder
    os.environ["TMPDIR"] = tempfile.tempdir = str(job.resources.tmpdir)
    run_stage(job)
