from kqfold.stages.train_fod import train_fod
from kqfold.workflow.job import checkpoint, device, run

run(snakemake, train_fod, device=device(snakemake), checkpoint=checkpoint(snakemake))
