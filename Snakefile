# kqfold: see README.md to start, and docs/config.md for the config.


include: "rules/common.smk"
include: "rules/download.smk"
include: "rules/sources.smk"
include: "rules/reference.smk"
include: "rules/undersample.smk"
include: "rules/train.smk"
include: "rules/pretrain.smk"
include: "rules/evaluate.smk"
include: "rules/apply.smk"
include: "rules/tracts.smk"
include: "rules/classify.smk"
include: "rules/upsample.smk"
include: "rules/report.smk"
include: "rules/ending.smk"


rule all:
    default_target: True
    input:
        once_checked(*TARGETS),
        ending_if_needed,
