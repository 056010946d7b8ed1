# The default when a run has no detector of its own. It starts from timm's ImageNet weights.
_BASE_: fpn.yaml
MODEL:
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    STRIDE_IN_1X1: false
INPUT:
  FORMAT: RGB
