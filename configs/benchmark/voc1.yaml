# @package _global_
defaults:
  - /shared/voc

benchmark:
  name: voc1
data:
  novel: [bird, bus, cow, motorbike, sofa]
