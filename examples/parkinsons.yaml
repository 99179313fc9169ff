# Parkinson's disease against controls, from raw scans in a BIDS tree, with the methods at the MVVS paper's size.
#
#   snakemake --profile profiles/slurm --configfile examples/parkinsons.yaml
#
# One open cohort is OpenNeuro's ds001907. Take its version 3.0.2: later ones have no patients' diffusion scans. It has
# no participants.tsv, so write one with the columns participant_id and group (sub-RC41* are controls and sub-RC42*
# have PD), and age and sex from its demographics.csv. This config has not been run on those scans.

cohorts:
  parkinsons:
    source: bids
    folder: data/ds001907
    participants: data/ds001907-participants.tsv
    state: raw
    preprocess: [denoise, gibbs]

studies:
  parkinsons:
    task: classify
    cohort: parkinsons
    label: group
    patients: PD
    controls: control
    # atlas: {folder: data/SMATT, template: data/FMRIB58_FA_1mm.nii.gz} # otherwise both are downloaded
    primary: mvvs-net # name it before you look at any score
    methods:
      - {method: mvvs-net, size: paper}
      - {method: mvc-net, size: paper}
      - {method: dti-manifoldnet, size: paper}
      - {method: odf-manifoldnet, size: paper}
      - tangent-net
    splits: [cv, 60/40, 90/10, sites] # a person's two sessions always stay together

# To score new scans with a trained model, for research only, add a cohort of them and:
# apply:
#   new-scans: {cohort: new, model: parkinsons/mvvs-net}
