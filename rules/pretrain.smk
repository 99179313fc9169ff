# kqnet for any protocol, trained on simulation alone: how the shipped weights are made.

TARGETS += [f"results/pretrained/{name}" for name in settings.pretrain]


wildcard_constraints:
    pretraining=NAME_PATTERN,
    shard=r"\d+",


def tissue_blocks_args(wildcards):
    pretraining, shard = settings.pretrain[wildcards.pretraining], int(wildcards.shard)
    return {"count": pretraining.shards[shard], "seed": (pretraining.seed, shard)}


rule tissue_blocks:
    input:
        needs("tissue_blocks"),
    output:
        out=directory("results/work/pretrain/{pretraining}/{shard}"),
    log:
        "results/logs/tissue_blocks/{pretraining}/{shard}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1500),
        runtime=scaled(10),
    params:
        **stage("stages.tissue_blocks:tissue_blocks", tissue_blocks_args),
    script:
        "../scripts/run_stage.py"


def pretrain_args(wildcards):
    pretraining = settings.pretrain[wildcards.pretraining]
    shards = range(len(pretraining.shards))
    return {
        "settings": pretraining,
        "shards": [Path(f"results/work/pretrain/{wildcards.pretraining}/{shard}") for shard in shards],
    }


def pretrained_class(wildcards):
    return locate("fod", settings.pretrain[wildcards.pretraining].network.method)


rule pretrain:
    input:
        needs("pretrain"),
    output:
        out=directory("results/pretrained/{pretraining}"),
    log:
        "results/logs/pretrain/{pretraining}.log",
    conda:
        "../envs/kqfold.yaml"
    threads: settings.training_threads
    resources:
        mem_mb=scaled(4000, 1),
        runtime=scaled(240),
        gpu=GPUS,
    params:
        **stage("stages.pretrain:pretrain", pretrain_args, pretrained_class),
    script:
        "../scripts/run_stage.py"
