from kqfold.workflow.job import run_stage

run_stage(snakemake)
