from kqfold.stages.upsample_store import store_scan
from kqfold.workflow.job import run

run(snakemake, store_scan)
