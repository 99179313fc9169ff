# kqfold: see README.md to start, and docs/config.md for the config.


include: "rules/common.smk"
include: "rules/sources.smk"
include: "rules/preprocess.smk"
include: "rules/fod.smk"
include: "rules/pretrain.smk"
include: "rules/upsample.smk"
include: "rules/tracts.smk"
include: "rules/bundles.smk"
include: "rules/planning.smk"
include: "rules/classify.smk"
include: "rules/stats.smk"
include: "rules/report.smk"


rule all:
    default_target: True
    input:
        once_checked(*TARGETS),
        ending_if_needed,
