# snakemake --profile profiles/slurm, or kqfold run --profile profiles/slurm. See docs/cluster.md.
# The rules ask for their own threads, memory, time and GPUs.

executor: slurm
jobs: 100 # submitted at once
cores: 8 # of one job: the most threads that a rule gets, and how many jobs of a group run side by side
retries: 2 # each with more memory and time; training resumes from its checkpoint
keep-going: true
latency-wait: 60
scheduler: greedy

# Where your cluster has no defaults for these, or keeps its GPUs apart:
# default-resources:
#   slurm_account: my-lab
#   slurm_partition: compute
# set-resources:
#   train_fod:
#     slurm_partition: gpu

resources:
  downloads: 8 # at once, in the whole run
  gpu: 1 # for each submission, so that the jobs of a group take turns on one
set-resource-scopes:
  gpu: local

# Small jobs are submitted in batches. Rules that read a whole scan are in none: a batch starts only once all its
# inputs exist, so downloaded scans would wait for each other.
groups:
  simulate: simulate
  reference: prepare
  undersample: prepare
  evaluate_fod: evaluate
group-components: # jobs a batch. Snakemake's check of the groups takes longer in proportion
  simulate: 16
  prepare: 16
  evaluate: 8
