from kqfold.stages.tracts import report_tracts
from kqfold.workflow.job import run

run(snakemake, report_tracts)
