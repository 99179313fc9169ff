# The PCCNN poster's comparison, with small networks on simulated subjects: the table in docs/results.md.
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
      - {method: fod-net, epochs: 8, options: {widths: [24, 32], heads: [24]}}
      - {method: rcnn, epochs: 16}
      - {method: pccnn, epochs: 6}
      - {method: pccnn-bv, epochs: 6}
      - {method: pccnn-bv-sp, epochs: 6}
      - {method: qspace-cgan, epochs: 6}
      - {method: sr-q-dl, epochs: 8}
