from kqfold.stages.report import report
from kqfold.workflow.job import run

run(snakemake, report)
