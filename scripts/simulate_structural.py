from kqfold.stages.simulate_structural import simulate_structural
from kqfold.workflow.job import run

run(snakemake, simulate_structural)
