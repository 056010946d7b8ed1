# DeFRCN's and MFDC's detector. Their code, not their YAML, sets FREEZE_AT and the pooler's size.
VERSION: 2
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-101.pkl
  BACKBONE:
    FREEZE_AT: 3
  RESNETS:
    DEPTH: 101
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 7
INPUT:
  MIN_SIZE_TRAIN: [640, 672, 704, 736, 768, 800]
