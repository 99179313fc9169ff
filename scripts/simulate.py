from kqfold.stages.simulate import simulate_subject
from kqfold.workflow.job import run

run(snakemake, simulate_subject)
