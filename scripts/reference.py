from kqfold.stages.reference import reference
from kqfold.workflow.job import run

run(snakemake, reference)
