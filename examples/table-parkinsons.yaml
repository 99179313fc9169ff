# The MVVS paper's Parkinson's table: its six methods at their published size, on 60/40 and 90/10 splits.
#
#   snakemake --profile profiles/slurm --configfile examples/table-parkinsons.yaml
#
# The paper's 355 patients and 356 controls (64 directions at b=1000, 2 mm) are not public, so name a cohort of your own.
# examples/parkinsons.yaml has an open one, and settings that suit a few dozen people. This config has only had a dry run.

cohorts:
  parkinsons:
    source: bids
    folder: data/parkinsons # its participants.tsv has a group column, with PD and control

studies:
  parkinsons:
    task: classify
    cohort: parkinsons
    patients: PD
    controls: control
    splits: [60/40, 90/10]
    shuffles: 0
    seeds: 2 # the paper has one, with which no network is ranked
    methods:
      - {method: mvvs-net, size: paper}
      - {method: mvc-net, size: paper}
      - {method: dti-manifoldnet, size: paper}
      - {method: odf-manifoldnet, size: paper}
      - {method: resnet-34, size: paper}
      - {method: capsulenet, size: paper}
    published:
      source: Bouza et al., IPMI 2021, Table 1, on their own 711 people
      figures:
        60/40:
          accuracy:
            mvvs-net: 0.966
            mvc-net: 0.942
            dti-manifoldnet: 0.934
            odf-manifoldnet: 0.941
            resnet-34: 0.708
            capsulenet: 0.618
        90/10:
          accuracy:
            mvvs-net: 0.973
            mvc-net: 0.973
            dti-manifoldnet: 0.948
            odf-manifoldnet: 0.942
            resnet-34: 0.713
            capsulenet: 0.622
