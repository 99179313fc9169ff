from kqfold.stages.classify_gather import gather_dataset
from kqfold.workflow.job import run

run(snakemake, gather_dataset)
