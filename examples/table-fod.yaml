# The FOD table of Bouza et al. (IPMI 2021, Fig. 3) at the paper's settings. It needs HCP's keys (docs/cohorts.md),
# MRtrix3 and GPUs. It downloads about 560 GB, and trains 36 networks.
#
#     snakemake --profile profiles/slurm --configfile examples/table-fod.yaml

device: cuda

studies:
  table:
    task: fod
    cohort: hcp
    split: {validation: 20, test: 40} # the paper trains on the other 392; 20 of those choose the checkpoint here
    samplings: [7%, 11%, 20%]
    backend: mrtrix
    # One 21 x 21 patch a subject, in the centrum semiovale. FOD-Net reads four slices on each side of it.
    region: {plane: coronal, extent: patch, slices: 1, context: 4}
    seeds: 2
    methods: # MSMT-CSD joins them
      - {method: mvvs, size: paper}
      - {method: mvc, size: paper}
      - {method: sphereconv, size: paper}
      - {method: s2-unet, size: paper}
      - {method: cnn-3d, size: paper}
      - {method: fod-net, size: paper} # not in the paper's table
    published:
      source: Bouza et al., IPMI 2021, Fig. 3, on their own 40 HCP subjects, patch and sampling masks
      figures:
        7pct:
          angular_error: {mvvs: 9.31, mvc: 10.12, sphereconv: 13.92, s2-unet: 11.04, cnn-3d: 11.88, csd: 16.81}
          bnmse: {mvvs: 0.24, mvc: 0.28, sphereconv: 0.34, s2-unet: 0.31, cnn-3d: 0.35, csd: 1}
        11pct:
          angular_error: {mvvs: 9.29, mvc: 9.43, sphereconv: 12.61, s2-unet: 10.93, cnn-3d: "11.60", csd: 16.32}
          bnmse: {mvvs: "0.40", mvc: 0.41, sphereconv: 0.64, s2-unet: 0.57, cnn-3d: 0.61, csd: 1}
        20pct:
          angular_error: {mvvs: 7.41, mvc: 7.42, sphereconv: 10.76, s2-unet: 8.03, cnn-3d: 8.77, csd: 12.14}
          bnmse: {mvvs: 0.38, mvc: 0.43, sphereconv: 0.65, s2-unet: 0.59, cnn-3d: 0.65, csd: 1}

cohorts:
  hcp:
    source: hcp
    keep_raw: false # each scan is deleted once its slab has been cut
    # participants: restricted.csv # its Family_ID column keeps twins and siblings on one side of the split
    # The paper does not list its subjects. Write 432 IDs in this file, one a line, from HCP's subject table.
    subjects: hcp-subjects.txt
