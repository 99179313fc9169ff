# The small version of the Parkinson's table: every classifier on a simulated cohort, with two seeds.
# Every second subject has lost 40% of the axons of four motor tracts. That is no model of Parkinson's disease.
#
#   snakemake --cores 2 --configfile examples/table-parkinsons-small.yaml

cohorts:
  motor:
    source: simulated
    subjects: 80
    protocol: {0: 1, 1000: 20}
    voxel: 3
    disease: {bundles: [Left-M1, Right-M1, Left-SMA, Right-SMA], axon_loss: 0.4}

studies:
  patients:
    task: classify
    cohort: motor
    atlas: {stand_in: true}
    splits: [cv, 60/40, 90/10] # the paper's two test only 32 and 8 of these people, and cross-validation tests all
    folds: 4
    repeats: 1
    shuffles: 0
    seeds: 2
    methods: # where a recipe is not the method's own, it was chosen so that the training loss settles
      - {method: mvvs-net, epochs: 180}
      - {method: mvc-net, epochs: 180}
      - {method: dti-manifoldnet, options: {standardise: true}, epochs: 96, batch: 40, learning_rate: 0.003}
      - {method: odf-manifoldnet, options: {standardise: true}, epochs: 120, batch: 80, learning_rate: 0.003}
      - {method: resnet-34, epochs: 72}
      - capsulenet
      - {method: tangent-net, learning_rate: 0.001}
