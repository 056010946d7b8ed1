# @package _global_
# What every standard benchmark takes from the published recipes.
schedule: published
method:
  pcb:
    network: resnet101.tv_in1k
