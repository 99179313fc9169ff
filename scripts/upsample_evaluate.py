from kqfold.stages.upsample_evaluate import evaluate_upsampler
from kqfold.workflow.job import device, run

run(snakemake, evaluate_upsampler, device=device(snakemake))
