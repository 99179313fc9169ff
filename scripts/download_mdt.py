from kqfold.sources.mdt_wheel import fetch_slices
from kqfold.workflow.job import run

run(snakemake, fetch_slices)
