# Snakemake loads this profile by itself, beside any other.

rerun-incomplete: true # what a killed job left is made again

# Not `code`, which goes by the dates of the scripts and so would rerun everything after a reinstall. The rules' own
# digests of their code are parameters.
rerun-triggers: [mtime, params, input, software-env]
