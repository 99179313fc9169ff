from kqfold.stages.undersample import undersample
from kqfold.workflow.job import run

run(snakemake, undersample)
