# Train on simulated subjects, and test on a real scan: two slices from a Siemens Prisma, by Robbert Harms and the
# MDT authors (LGPL-3). A rule fetches them from the mdt wheel with pip, checks its hash and corrects the slice spacing.

training_threads: 1

cohorts:
  prisma: {source: mdt}
  lookalikes: {source: simulated, subjects: 8, like: prisma, voxel: 2, slices: 3, snr: 26}

studies:
  real:
    task: fod
    cohort: lookalikes
    test_cohort: prisma
    split: {validation: 1}
    responses: own # simulated responses would not suit the real scan
    samplings: [11%]
    methods: [{method: mvvs, epochs: 12}]
