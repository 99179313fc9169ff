# Angular super-resolution on simulated subjects: the tables in benchmarks/comparisons.md.
#
#     snakemake --cores 2 --configfile examples/upsample.yaml

training_threads: 1

cohorts:
  simulated:
    source: simulated
    subjects: 14
    protocol: hcp
    voxel: 2
    slices: 16
  # To score the same models on real scans, uncomment these and `also_test`.
  # prisma: {source: mdt}
  # philips: {source: table, table: philips.tsv}

studies:
  upsample:
    task: upsample
    cohort: simulated
    split: {validation: 1, test: 4}
    # also_test: [prisma, philips]
    input_shells: [1000]
    modes: [single-shell, multi-shell]
    directions: [6, 10, 20]
    scoring: {slices: 2} # add `noddi: true` with kqfold[noddi] installed
    methods:
      - {method: pccnn-bv, epochs: 40}
      - {method: pccnn-bv, epochs: 40, name: published, options: {form: published}}
