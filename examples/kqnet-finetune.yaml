# The shipped weights as they are, and fine-tuned to one protocol, scored beside CSD.
#
#   snakemake --cores 2 --configfile examples/kqnet-finetune.yaml

training_threads: 1

cohorts:
  healthy: {source: simulated, subjects: 5, protocol: {0: 6, 1000: 45, 2000: 45}, voxel: 3, slices: 5}

studies:
  short:
    task: fod
    cohort: healthy
    split: {validation: 1, test: 1}
    samplings: [{volumes: {0: 1, 1000: 10}}]
    methods:
      - {name: shipped, method: kqnet, start: shipped, epochs: 0}
      - {name: tuned, method: kqnet, start: shipped, epochs: 2, learning_rate: 0.0005}
