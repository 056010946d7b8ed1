# Rules apply in order, this file's before the method's. See docs/configuration.md.
- when: {stage: base}
  trainable: [resnet, fpn, rpn, head, affine, twin, predictor]
- when: {stage: base, schedule: auto}
  epochs: 6
  pace: 10
  lr: 0.0002
  warmup: 50
  weight_decay: 0.01
  bias_decay: 0.0
  clip: 10.0
- when: {stage: [novel, finetune], schedule: auto}
  pace: 33
  lr: 0.002
  body_lr: 0.025
  warmup: 10
- when: {schedule: published}
  optimizer: sgd
  decay: step
  batch: 16
  group: 2
- when: {schedule: published, stage: base}
  lr: 0.02
  warmup: 100
- when: {schedule: published, stage: base, benchmark: coco}
  warmup: 1000
  decay_at: [85000, 100000]
  steps: 110000
- when: {schedule: published, stage: [novel, finetune]}
  merge_shots: false
