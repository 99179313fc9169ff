# The demo: three small studies and a group comparison, on simulated subjects. Copy it to start your own, and run
#   snakemake --cores all --configfile mine.yaml
# docs/config.md lists every key, and examples/ has configs for real data.

device: cpu # or cuda
training_threads: 1 # these networks are small, so it is quicker to train several at once

# Cohorts say where scans come from: simulated, table, bids, qsiprep, hcp, mdt or afq.
cohorts:
  healthy:
    source: simulated
    subjects: 8
    protocol: {0: 6, 1000: 45, 2000: 45, 3000: 45} # volumes by b-value
    voxel: 2 # mm
    slices: 8 # through the centrum semiovale; leave it out for whole brains

  clinic:
    source: simulated
    subjects: 40
    protocol: {0: 1, 1000: 20}
    voxel: 3
    disease: {bundles: [Right-M1], axon_loss: 0.4} # in every second subject

# Studies train methods on a cohort and score them on subjects that they have not seen.
studies:
  fods:
    task: fod # the FODs of the full scan, from part of k-q space
    cohort: healthy
    split: {validation: 1, test: 2} # subjects, or shares such as 0.2
    samplings: [11%] # the paper's are 7%, 11% and 20%
    methods: # MSMT-CSD, plain and smoothed, always joins them
      - {method: kqnet, epochs: 10, options: {stages: 2, width: 96, message: 32, warm: 100}}
      - {method: mvvs, epochs: 10}
      - {method: mvc, epochs: 10}
      - {method: sphereconv, epochs: 10}

  directions:
    task: upsample # the signal in other directions and shells, from a few directions
    cohort: healthy
    split: {validation: 1, test: 2}
    modes: [single-shell, multi-shell]
    directions: [6, 10, 20]
    scoring: {slices: 1}
    methods: [{method: pccnn-bv, epochs: 14}]

  patients:
    task: classify # patients against controls, from the tensors along their tracts
    cohort: clinic
    atlas: {stand_in: true} # the simulator's own bundles; leave it out for SMATT
    methods: [tangent-net, mvvs-net, mvc-net] # the first is the primary one, and logistic regression joins them
    repeats: 1 # of 5-fold cross-validation
    shuffles: 5 # reruns with shuffled labels

# `apply` takes each scan of a cohort through a model, such as fods/mvvs or kqnet, or to its bundles or tracts.
apply:
  motor: {cohort: clinic, tracts: {stand_in: true}} # for real scans, `tracts: true` or `bundles: true`

# `stats` compares the groups along those tracts.
stats:
  motor-fa: {profiles: motor, formula: fa ~ group}
