# @package _global_
method:
  name: fsce
  schedules: [fsce]
  classifier: cosine
mine:
  threshold: 0.8
