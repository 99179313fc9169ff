# The smallest study that passes through every FOD stage. Its scores mean nothing.
cohorts:
  tiny:
    source: simulated
    subjects: 3
    voxel: 5
    slices: 7
    protocol: {0: 2, 1000: 12, 2000: 12, 3000: 12}
studies:
  tiny:
    task: fod
    cohort: tiny
    split: {validation: 1, test: 1}
    samplings: [30%]
    region: {slices: 1}
    patches: 1
    methods:
      - {method: mvvs, epochs: 2}
training_threads: 1
