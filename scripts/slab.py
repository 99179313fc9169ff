from kqfold.stages.slab import cut_slab
from kqfold.workflow.job import run

run(snakemake, cut_slab)
