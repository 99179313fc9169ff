# The comparison on the PCCNN poster of Lyon, Armitage and Álvarez, with its networks at their published sizes. It needs
# HCP's keys (docs/cohorts.md), kqfold[noddi,ss3t] and GPUs. It downloads about 100 GB, stores about 180 GB, and trains
# 14 networks for 200,000 steps each.
#
#     snakemake --profile profiles/slurm --configfile examples/table-upsample.yaml

device: cuda

studies:
  table:
    task: upsample
    cohort: hcp
    split: {validation: 3, test: 40} # the poster does not give its split
    seeds: 2
    input_shells: [1000]
    modes: [multi-shell]
    directions: [6, 10, 20]
    patch: 10
    extra_noise: 0
    patch2self: true
    scoring: {noddi: true, single_shell_csd: ss3t}
    methods: # SH interpolation joins them
      - {method: lowres, size: paper} # the size only gives SS3T-CSD of a whole brain the time that it takes
      - {method: fod-net, size: paper}
      - {method: rcnn, size: paper}
      - {method: pccnn, size: paper, options: {form: published}}
      - {method: pccnn-bv, size: paper, options: {form: published}}
      - {method: pccnn-bv-sp, size: paper, options: {form: published}}
      - {method: qspace-cgan, size: paper}
      - {method: sr-q-dl, size: paper}
    published:
      source: >-
        Lyon, Armitage and Álvarez, the multi-shell table of their poster, on their own subjects. It has no row for the
        Q-space CGAN or SR-q-DL, and does not define its AFD error.
      figures:
        multi-shell-6b1000:
          acc:
            lowres: 0.653 ± 0.008
            fod-net: 0.743 ± 0.008
            rcnn: 0.685 ± 0.010
            pccnn: 0.658 ± 0.009
            pccnn-bv: 0.681 ± 0.010
            pccnn-bv-sp: 0.675 ± 0.013
          afd_error:
            lowres: 0.157 ± 0.014
            fod-net: 0.087 ± 0.005
            rcnn: 0.087 ± 0.006
            pccnn: 0.090 ± 0.005
            pccnn-bv: 0.091 ± 0.005
            pccnn-bv-sp: 0.089 ± 0.005
        multi-shell-10b1000:
          acc:
            lowres: 0.724 ± 0.008
            fod-net: 0.767 ± 0.006
            rcnn: 0.749 ± 0.009
            pccnn: 0.753 ± 0.008
            pccnn-bv: 0.770 ± 0.011
            pccnn-bv-sp: 0.766 ± 0.014
          afd_error:
            lowres: 0.119 ± 0.012
            fod-net: 0.072 ± 0.004
            rcnn: 0.080 ± 0.006
            pccnn: 0.077 ± 0.005
            pccnn-bv: 0.080 ± 0.006
            pccnn-bv-sp: 0.075 ± 0.006
        multi-shell-20b1000:
          acc:
            lowres: 0.757 ± 0.010
            fod-net: 0.776 ± 0.008
            rcnn: 0.765 ± 0.010
            pccnn: 0.792 ± 0.009
            pccnn-bv: 0.807 ± 0.011
            pccnn-bv-sp: 0.798 ± 0.015
          afd_error:
            lowres: 0.086 ± 0.011
            fod-net: 0.062 ± 0.004
            rcnn: 0.079 ± 0.006
            pccnn: 0.068 ± 0.006
            pccnn-bv: 0.074 ± 0.006
            pccnn-bv-sp: 0.067 ± 0.006

cohorts:
  hcp:
    source: hcp
    keep_raw: false # each download is deleted once it has been stored
    # participants: restricted.csv # its Family_ID column keeps twins and siblings on one side of the split
    # The poster does not list its subjects. Write 70 IDs in this file, one a line, from HCP's subject table.
    subjects: hcp-subjects.txt
