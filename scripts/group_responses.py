from kqfold.stages.responses import group_responses
from kqfold.workflow.job import run

run(snakemake, group_responses)
