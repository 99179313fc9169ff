from kqfold.stages.scan_tables import scan_table
from kqfold.workflow.job import run

run(snakemake, scan_table)
