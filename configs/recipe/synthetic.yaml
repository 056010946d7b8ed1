# @package _global_
# Synthetic data: generate, pick, crop by saliency, paste, fine-tune once, filter with CLIP.
recipe:
  name: synthetic
  stages: [generate, select, paste, augmented]
rescore: filter
