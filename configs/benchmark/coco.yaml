# @package _global_
defaults:
  - /shared/published

benchmark:
  name: coco
data:
  train: ${benchmark.root}/cocosplit/datasplit/trainvalno5k.json
  images: ${benchmark.root}/coco/trainval2014
  test: ${benchmark.root}/cocosplit/datasplit/5k.json
  test_images: ${benchmark.root}/coco/val2014
  shot_files: ${benchmark.root}/cocosplit
  shots: 10
  novel: [person, bicycle, car, motorcycle, airplane, bus, train, boat, bird, cat, dog, horse, sheep, cow,
          bottle, chair, couch, potted plant, dining table, tv]
filter:
  names: novel
