# The recipe of kqnet's shipped weights. It needs no data and about 95 minutes of one core.
#
#   snakemake --cores 2 --configfile examples/kqnet-pretrain.yaml
#   kqfold reconstruct DWI OUT --model results/pretrained/kqnet

pretrain:
  # The least error on single scans.
  general:
    blocks: 700 # of simulated tissue, 24 x 24 x 8 voxels each
    steps: 350 # in each epoch
    network: {method: kqnet, epochs: 40, batch: 8, learning_rate: 0.0025, weight_decay: 0.04}

  # Then new tissue, and twins that teach it not to hide a loss in one bundle.
  kqnet:
    blocks: 600
    steps: 500
    twins: 3
    seed: 1
    network:
      method: kqnet
      start: results/pretrained/general
      epochs: 26
      batch: 6
      learning_rate: 0.0012
      weight_decay: 0.03
      seed: 1
      options: {gain: 0.89} # of the FODs; it takes no part in training

training_threads: 1
