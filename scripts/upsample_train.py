from kqfold.stages.upsample_train import train_upsampler
from kqfold.workflow.job import checkpoint, device, run

run(snakemake, train_upsampler, device=device(snakemake), checkpoint=checkpoint(snakemake))
