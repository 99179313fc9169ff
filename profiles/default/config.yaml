# Snakemake loads this profile by itself, beside any other.

rerun-incomplete: true # what a killed job left is made again
