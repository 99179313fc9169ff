from kqfold.stages.check import check
from kqfold.workflow.job import run

run(snakemake, check)
