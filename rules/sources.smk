# Where scans come from, if not from the user's disk: HCP's bucket, MDT's wheel, or the simulator.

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
        **stage("sources.mdt_wheel:fetch_slices", lambda wildcards: {"wheel": settings.cohorts[wildcards.cohort].wheel}),
    script:
        "../scripts/run_stage.py"


# A target of its own, for clusters whose compute nodes have no network.
rule download:
    input:
        [plan.raw(name, scan).files.dwi for name in HCP for scan in plan.images(name)],
        lambda wildcards: [files.t1w for (name, _), files in STRUCTURAL.items() if name in HCP],


def simulate_args(wildcards):
    cohort = settings.cohorts[wildcards.cohort]
    reference = plan.reference_scans.get(wildcards.cohort)
    return {
        "cohort": cohort.model_copy(update={"subjects": 1}),  # so that adding a subject remakes no other
        "name": wildcards.cohort,
        "number": int(wildcards.number),
        "like": reference and (reference.files, reference.reading),
    }


rule simulate:
    input:
        needs("simulate"),
    output:
        dwi="results/sourcedata/{cohort}/sub-{number}_dwi.nii.gz",
        side_outputs=multiext(
            "results/sourcedata/{cohort}/sub-{number}",
            "_dwi.bval",
            "_dwi.bvec",
            "_dwi.json",
            "_desc-true_peaks.nii.gz",
            "_mask.nii.gz",
        ),
    log:
        "results/logs/simulate/{cohort}/{number}.log",
    wildcard_constraints:
        cohort=cohorts_of("simulated"),
        number=r"\d+",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=lambda wildcards: 1000 + round(16000 / settings.cohorts[wildcards.cohort].voxel ** 3),
        runtime=scaled(10),
    params:
        **stage("stages.simulate:simulate_subject", simulate_args),
    script:
        "../scripts/run_stage.py"


def simulate_structural_args(wildcards):
    return {key: value for key, value in simulate_args(wildcards).items() if key != "like"}


rule simulate_structural:
    input:
        needs("simulate_structural"),
    output:
        t1w="results/sourcedata/{cohort}/sub-{number}_T1w.nii.gz",
        t2w="results/sourcedata/{cohort}/sub-{number}_T2w.nii.gz",
    log:
        "results/logs/simulate_structural/{cohort}/{number}.log",
    wildcard_constraints:
        cohort=cohorts_of("simulated"),
        number=r"\d+",
    conda:
        "../envs/kqfold.yaml"
    threads: 1
    resources:
        mem_mb=lambda wildcards: 1000 + round(4000 / settings.cohorts[wildcards.cohort].voxel ** 3),
        runtime=scaled(10),
    params:
        **stage("stages.simulate:simulate_structural", simulate_structural_args),
    script:
        "../scripts/run_stage.py"
