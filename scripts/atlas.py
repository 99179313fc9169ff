from kqfold.stages.tracts_scan import prepare_atlas
from kqfold.workflow.job import run

run(snakemake, prepare_atlas)
