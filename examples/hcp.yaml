# A small FOD study on twelve HCP subjects (16 GB to download). It needs HCP's keys: see docs/cohorts.md.
#
#     kqfold run --configfile examples/hcp.yaml

cohorts:
  hcp:
    source: hcp
    subjects: [100206, 100307, 100408, 100610, 101006, 101107, 101309, 101410, 101915, 102109, 102311, 102513]
    keep_raw: false # each 1.3 GB scan is deleted once its slab has been cut
    # participants: restricted.csv # its Family_ID column keeps twins and siblings on one side of the split
    # profile: my-hcp-keys # by default the keys in the environment, or the profile hcp

studies:
  hcp:
    task: fod
    cohort: hcp
    split: {validation: 2, test: 3}
    samplings: [7%, 11%, 20%]
    # The paper's 21 x 21 patch, in the plane where callosal and projection fibres cross. `centre: [x, y, z]` moves it.
    region: {plane: coronal, extent: patch}
    methods: [{method: mvvs, epochs: 150}]
