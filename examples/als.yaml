# ALS against controls, on real tract profiles: 24 people with ALS and 24 controls (Sarica et al. 2017).
# Put nodes.csv.gz and subjects.csv in ./als first: docs/classify.md says where they come from.
#
#   snakemake --cores 2 --configfile examples/als.yaml

cohorts:
  als:
    source: afq
    nodes: als/nodes.csv.gz
    subjects: als/subjects.csv

studies:
  all-tracts: &study
    task: classify
    cohort: als
    label: class
    patients: ALS
    positions: 26 # from 100 nodes
    folds: 6
    repeats: 5
    shuffles: 19
    primary: tangent-net
    methods: # every variant that has been tried on these people
      - tangent-net
      - {method: tangent-net, name: tangent-head, options: {convolve: false}}
      - {method: tangent-net, name: tangent-sparser, options: {penalty: 1.5}}
      - mvc-net
      - mvvs-net
      - dti-manifoldnet
      - logistic
      - {method: logistic, name: logistic-ridge100, options: {penalty: 100}}

  corticospinal:
    <<: *study
    tracts: [Left Corticospinal, Right Corticospinal]

  # The baseline on all 100 nodes, to show what averaging them costs it.
  all-nodes: &nodes
    <<: *study
    positions: 100
    shuffles: 0
    primary: logistic
    methods: [logistic]

  corticospinal-nodes:
    <<: *nodes
    tracts: [Left Corticospinal, Right Corticospinal]
