from kqfold.stages.classify_fit import fit_method
from kqfold.workflow.job import device, run

run(snakemake, fit_method, device=device(snakemake))
