from kqfold.stages.evaluate_fod import evaluate_fod
from kqfold.workflow.job import device, run

run(snakemake, evaluate_fod, device=device(snakemake))
