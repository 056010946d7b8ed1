# @package _global_
defaults:
  - published

data:
  train:
    - ${benchmark.root}/VOC2007/ImageSets/Main/trainval.txt
    - ${benchmark.root}/VOC2012/ImageSets/Main/trainval.txt
  test: ${benchmark.root}/VOC2007/ImageSets/Main/test.txt
  shot_files: ${benchmark.root}/vocsplit
