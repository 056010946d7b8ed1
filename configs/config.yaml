# The keys, their types and their defaults are in fsod_aug/config.py.
defaults:
  - schema
  - method: defrcn
  - recipe: best
  - generator: sd15
  - benchmark: null
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
