# The recipe of kqnet's shipped weights. It needs no data and about 45 minutes of one core.
#
#   snakemake --cores 2 --configfile examples/kqnet-pretrain.yaml
#   kqfold reconstruct DWI OUT --model results/pretrained/kqnet

pretrain:
  kqnet:
    blocks: 700 # of simulated tissue, 24 x 24 x 8 voxels each
    steps: 350 # in each epoch
    network: {method: kqnet, epochs: 40, batch: 8, learning_rate: 0.0025, weight_decay: 0.04}

training_threads: 1
