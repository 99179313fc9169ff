from kqfold.stages.classify import classify_extracted
from kqfold.workflow.job import run

run(snakemake, classify_extracted, outs=list(snakemake.output))
