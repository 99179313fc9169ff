from kqfold.stages.upsample_summarise import summarise_upsample
from kqfold.workflow.job import run

run(snakemake, summarise_upsample)
