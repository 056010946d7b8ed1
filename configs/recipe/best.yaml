# @package _global_
# Ours: harvest the unlabelled novel objects, train on them with base images replayed, and fuse scores.
recipe:
  name: best
  stages: [finetune, harvest, augmented]
rescore: fuse
method:
  pcb:
    enabled: false
