from kqfold.stages.pretrain import pretrain
from kqfold.workflow.job import checkpoint, device, run

run(snakemake, pretrain, device=device(snakemake), checkpoint=checkpoint(snakemake))
