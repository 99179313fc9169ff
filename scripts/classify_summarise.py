from kqfold.stages.classify_summarise import summarise_classify
from kqfold.workflow.job import run

run(snakemake, summarise_classify)
