# @package _global_
defaults:
  - /shared/voc

benchmark:
  name: voc2
data:
  novel: [aeroplane, bottle, cow, horse, sofa]
