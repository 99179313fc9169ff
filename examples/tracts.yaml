# Every classifier on a simulated cohort, through real registration to the stand-in atlas.
# Every second subject has lost 40% of the axons of one bundle, which the report should name.
#
#   snakemake --cores 2 --configfile examples/tracts.yaml

cohorts:
  clinic:
    source: simulated
    subjects: 80
    protocol: {0: 1, 1000: 20}
    voxel: 3
    disease: {bundles: [Right-M1], axon_loss: 0.4}

studies:
  patients:
    task: classify
    cohort: clinic
    atlas: {stand_in: true}
    methods: [tangent-net, mvvs-net, mvc-net, dti-manifoldnet, odf-manifoldnet] # the first is the primary one
    repeats: 1
    shuffles: 5
