from pathlib import Path

from kqfold.stages.preprocess import preprocess_in_cohort
from kqfold.workflow.job import run

run(snakemake, preprocess_in_cohort, image=Path(snakemake.output[0]))
