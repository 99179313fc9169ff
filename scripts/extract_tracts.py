from kqfold.stages.tracts_scan import extract_tracts
from kqfold.workflow.job import run

run(snakemake, extract_tracts)
