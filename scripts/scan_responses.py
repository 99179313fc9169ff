from kqfold.stages.responses import scan_responses
from kqfold.workflow.job import run

run(snakemake, scan_responses)
