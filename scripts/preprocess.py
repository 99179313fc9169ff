from pathlib import Path

from kqfold.stages.preprocess import preprocess
from kqfold.workflow.job import run

run(snakemake, preprocess, stem=Path(snakemake.output[0].removesuffix(".nii.gz")))
