from kqfold.stages.upsample_extra import store_extra
from kqfold.workflow.job import run

run(snakemake, store_extra)
