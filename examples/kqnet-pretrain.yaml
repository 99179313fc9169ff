# The recipe of kqnet's shipped weights. It needs no data and about 95 minutes of one core.
#
#   snakemake --cores 2 --configfile examples/kqnet-pretrain.yaml
#   kqfold reconstruct DWI OUT --model results/pretrained/kqnet

pretrain:
  kqnet:
    blocks: 800 # of simulated tissue, 24 x 24 x 8 voxels each
    steps: 500 # in each epoch
    twins: 1 # lesion pairs in each batch, which teach it not to hide a loss in one bundle
    network:
      method: kqnet
      epochs: 48
      batch: 7
      learning_rate: 0.0022
      weight_decay: 0.04
      options: {heads: true}

training_threads: 1
