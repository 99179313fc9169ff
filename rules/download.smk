# Scans that are downloaded: HCP's, and the Prisma slices in MDT's wheel.

from kqfold.sources.hcp_layout import Bucket
from kqfold.sources.subjects import fetched_files, fetched_structural

FETCHED = dict(fetched_files(plan.source_folder("{cohort}"), "{subject}"))
TABLES_AND_MASK = {kind: FETCHED[kind] for kind in ("bval", "bvec", "mask")}
HCP = {name: cohort for name, cohort in settings.cohorts.items() if cohort.source == "hcp" and cohort.is_fetched()}

# Neither the way to the bucket nor the library's code is a parameter: they don't change what arrives, so a new profile
# or version must not fetch it all again.
config["buckets"] = {name: cohort.model_dump(include=set(Bucket.model_fields)) for name, cohort in HCP.items()}


rule download_hcp:
    output:
        **TABLES_AND_MASK,
        dwi=FETCHED["dwi"],
    log:
        "results/logs/download_hcp/{cohort}/{subject}.log",
    wildcard_constraints:
        cohort=one_of(name for name in HCP if HCP[name].keep_raw),
    priority: -1  # a scan is used before the next is fetched
    retries: 2
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000),
        runtime=scaled(30),
        downloads=1,
    params:
        args=lambda wildcards: {"subject": wildcards.subject},
        origin=lambda wildcards: (HCP[wildcards.cohort].bucket, HCP[wildcards.cohort].prefix),
    script:
        "../scripts/download_hcp.py"


use rule download_hcp as borrow_hcp with:
    output:
        **TABLES_AND_MASK,
        dwi=temp(FETCHED["dwi"]),
    wildcard_constraints:
        cohort=one_of(name for name in HCP if not HCP[name].keep_raw),


use rule download_hcp as download_hcp_structural with:
    output:
        **dict(fetched_structural(plan.source_folder("{cohort}"), "{subject}")),
    log:
        "results/logs/download_hcp_structural/{cohort}/{subject}.log",
    wildcard_constraints:
        cohort=one_of(HCP),


rule download_mdt:
    input:
        needs("download_mdt"),
    output:
        **TABLES_AND_MASK,
        dwi=FETCHED["dwi"],
    log:
        "results/logs/download_mdt/{cohort}/{subject}.log",
    wildcard_constraints:
        cohort=cohorts_of("mdt"),
    localrule: True  # 17 MB, and compute nodes may have no network
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=scaled(1000),
        runtime=scaled(10),
    params:
        args=lambda wildcards: {"wheel": settings.cohorts[wildcards.cohort].wheel},
        code=code("download_mdt.py"),
    script:
        "../scripts/download_mdt.py"


# A target of its own, for clusters whose compute nodes have no network.
rule download:
    input:
        [plan.raw(name, scan).files.dwi for name in HCP for scan in plan.images(name)],
        lambda wildcards: [files.t1w for (name, _), files in STRUCTURAL.items() if name in HCP],
