# Trainings on harvested images. These rules come after the method's.
- when: {harvested: [interim, augmented], schedule: auto}
  steps: 600
  trainable: [fpn, rpn, head, affine, twin, encoder, predictor]
  lr: 0.001
  body_lr: 0.05
  dropout: 0.0
  roi_gradient: 1.0
  rpn_gradient: 1.0
- when: {harvested: interim, schedule: auto}
  steps: 300
- when: {harvested: augmented, schedule: auto}
  trainable: [res5, fpn, rpn, head, affine, twin, encoder, predictor]
  body_lr: 0.1
  pull_back: 0.5
