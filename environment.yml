# Detectron2 and PyTorch for the CPU. `make env` adds the rest with pip.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - torchvision
  - pip
