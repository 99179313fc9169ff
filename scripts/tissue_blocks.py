from kqfold.stages.tissue_blocks import tissue_blocks
from kqfold.workflow.job import run

run(snakemake, tissue_blocks)
