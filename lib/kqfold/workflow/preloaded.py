"""What `forking`'s server imports, so that no job has to. Nothing here may start a thread, or touch a GPU."""

import gc
from importlib import import_module

from kqfold import threads

MODULES = (
    "kqfold.workflow.forking",
    "kqfold.stages.scan_qc",
    "kqfold.stages.bundles",
    "kqfold.methods.fod.kqnet.method",
    "matplotlib.figure",
    "matplotlib.backends.backend_agg",
    "snakemake.cli",  # multiprocessing imports the parent's main script in every child
)

threads.limit(1)
for module in MODULES:
    import_module(module)
import_module("numba.core.registry").cpu_target.target_context.refresh()  # numba's own imports, before its first kernel
gc.freeze()  # a job's garbage collection would otherwise visit, and so copy, all of this
