from kqfold.stages.reconstruct import apply_fod
from kqfold.workflow.job import device, run

run(snakemake, apply_fod, device=device(snakemake))
