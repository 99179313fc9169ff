# kqnet against MVVS + SphereConv and the classical joint reconstruction, at three rates and with both kinds of k mask.
# Both networks start from scratch, on the same subjects and masks, and their epochs give them the same short time.
#
#   snakemake --cores 2 --configfile examples/kqnet-study.yaml

training_threads: 1

cohorts:
  healthy: {source: simulated, subjects: 8, protocol: hcp, voxel: 2.5, slices: 6}

studies:
  shared: &study # one k mask for all volumes
    task: fod
    cohort: healthy
    split: {validation: 1, test: 2}
    region: {slices: 6, context: 0}
    samplings: [7%, 11%, 20%]
    methods:
      - joint
      - {method: mvvs, epochs: 34}
      - &kqnet {method: kqnet, epochs: 30, options: {stages: 2, width: 96, message: 32, warm: 100}}

  per-volume: # kqnet's data step costs more here, so MVVS gets more epochs
    <<: *study
    samplings:
      - {rate: 7%, masks: per-volume}
      - {rate: 11%, masks: per-volume}
      - {rate: 20%, masks: per-volume}
    methods: [joint, {method: mvvs, epochs: 43}, *kqnet]
