from kqfold.stages.upsample import apply_upsample
from kqfold.workflow.job import device, run

run(snakemake, apply_upsample, device=device(snakemake))
