# The PCCNN poster's comparison, with small networks on simulated subjects: the table in benchmarks/comparisons.md.
# It needs kqfold[noddi].
#
#     snakemake --cores 2 --configfile examples/table-upsample-small.yaml

training_threads: 1

cohorts:
  simulated: {source: simulated, subjects: 10, protocol: hcp, voxel: 2.5, slices: 4}

studies:
  table:
    task: upsample
    cohort: simulated
    split: {validation: 1, test: 3}
    seeds: 2
    input_shells: [1000]
    modes: [multi-shell]
    directions: [6, 10, 20]
    patch: 5
    extra_noise: 0
    scoring: {noddi: true, slices: 2}
    methods:
      - {method: fod-net, epochs: 27, learning_rate: 0.006, options: {widths: [24, 32], heads: [24]}}
      - {method: rcnn, epochs: 60, batch: 6, learning_rate: 0.004, weight_decay: 0}
      - {method: pccnn, epochs: 16}
      - {method: pccnn-bv, epochs: 16}
      - {method: pccnn-bv-sp, epochs: 16}
      - {method: qspace-cgan, epochs: 15, options: {widths: [16, 64]}}
      - {method: sr-q-dl, epochs: 36, batch: 8, learning_rate: 0.0015, weight_decay: 0.02}
