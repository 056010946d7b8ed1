# Detectron2 and PyTorch for CUDA (untried). `make env VARIANT=cuda` adds the rest with pip.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cuda*
  - torchvision
  - pip
