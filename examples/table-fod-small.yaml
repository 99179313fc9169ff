# examples/table-fod.yaml in small: simulated subjects, and networks that two cores can train. See benchmarks/comparisons.md.
#
#     snakemake --cores 2 --configfile examples/table-fod-small.yaml

training_threads: 1

cohorts:
  healthy: {source: simulated, subjects: 17, protocol: hcp, voxel: 2.5, slices: 5}

studies:
  table:
    task: fod
    cohort: healthy
    split: {validation: 2, test: 3}
    samplings: [7%, 11%, 20%]
    patches: 6
    seeds: 2
    methods:
      - {method: mvvs, epochs: 32, learning_rate: 0.006, options: {channels: [4, 2], widths: [4, 8, 8, 8, 8, 4]}}
      - {method: mvc, epochs: 32, learning_rate: 0.006, options: {channels: [4, 2], widths: [4, 8, 8, 8, 8, 4]}}
      - {method: sphereconv, epochs: 24, learning_rate: 0.006, options: {widths: [4, 8, 8, 8, 8, 4]}}
      - {method: s2-unet, epochs: 36, learning_rate: 0.015}
      - {method: cnn-3d, epochs: 128, batch: 4}
      - fod-net
