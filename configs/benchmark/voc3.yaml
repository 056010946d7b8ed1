# @package _global_
defaults:
  - /shared/voc

benchmark:
  name: voc3
data:
  novel: [boat, cat, motorbike, sheep, sofa]
