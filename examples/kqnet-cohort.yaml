# FODs for a whole cohort of short scans, from the shipped weights. There is no study and no training.
# Shared responses and intensity normalisation make densities comparable across subjects.
#
#   snakemake --cores 2 --configfile examples/kqnet-cohort.yaml

cohorts:
  # For your own scans: {source: bids, folder: path/to/dataset}
  clinic: {source: simulated, subjects: 3, protocol: {0: 1, 1000: 12}, voxel: 3}

apply:
  fods: {cohort: clinic, model: kqnet}
