from kqfold.stages.summarise_fod import summarise_fod
from kqfold.workflow.job import run

run(snakemake, summarise_fod)
