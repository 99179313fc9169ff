from kqfold.stages.survey import survey
from kqfold.workflow.job import run

run(snakemake, survey)
