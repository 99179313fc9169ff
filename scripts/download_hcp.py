from kqfold.sources.hcp_bucket import fetch_subject
from kqfold.sources.hcp_layout import Bucket
from kqfold.workflow.job import run

run(snakemake, fetch_subject, bucket=Bucket(**snakemake.config["buckets"][snakemake.wildcards.cohort]))
