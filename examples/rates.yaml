# MVVS + SphereConv against MSMT-CSD at the paper's three rates, on simulated subjects with HCP's shells.

training_threads: 1

cohorts:
  healthy: {source: simulated, subjects: 10, protocol: hcp, voxel: 2, slices: 3}

studies:
  rates:
    task: fod
    cohort: healthy
    split: {validation: 1, test: 3}
    samplings: [7%, 11%, 20%]
    methods: [{method: mvvs, epochs: 12}]
