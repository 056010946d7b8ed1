- when: {stage: finetune}
  trainable: [fpn, rpn, head, encoder, predictor]
- when: {stage: finetune, shots: [1, 2]}
  trainable: [fc2, encoder, predictor]
- when: {stage: finetune, schedule: auto}
  body_lr: 0.06
  foreground_iou: 0.4
  contrast_weight: 0.2
  contrast_iou: 0.6
- when: {schedule: published, stage: base, benchmark: [voc1, voc2, voc3]}
  decay_at: [12000, 16000]
  steps: 18000
- when: {schedule: published, stage: base, benchmark: coco}
  decay_at: [70000, 80000]
  steps: 90000
- when: {schedule: published, stage: finetune}
  lr: 0.001
  proposals: 2000
  rois: 256
- when: {schedule: published, stage: finetune, benchmark: voc1}
  decay_at: {1: [3500], 2: [5000], 3: [4000, 6000], 5: [5000, 7000], 10: [8000, 13000]}
  steps: {1: 6000, 2: 7000, 3: 8000, 5: 9000, 10: 15000}
  gamma: {1: 0.1, 2: 0.1, 3: 0.5, 5: 0.5, 10: 0.5}
  warmup: {1: 20, 2: 20, 3: 200, 5: 200, 10: 200}
  foreground_iou: {1: 0.4, 2: 0.4, 3: 0.4, 5: 0.5, 10: 0.5}
  crop: true
  contrast_weight: {1: 0, 2: 0, 3: 0.2, 5: 0.5, 10: 0.5}
  contrast_iou: {1: 0, 2: 0, 3: 0.6, 5: 0.7, 10: 0.8}
  contrast_halve_at: {1: [], 2: [], 3: [3000, 6000], 5: [4000, 7000], 10: [6000, 10000]}
# The alternative at 2 shots: train.steps=4000 train.contrast_weight=0.1 train.contrast_halve_at=[2000]
- when: {schedule: published, stage: finetune, benchmark: voc2}
  decay_at: {1: [2000], 2: [3000], 3: [5000, 7000], 5: [5000, 7000], 10: [7000, 9000]}
  steps: {1: 3000, 2: 5000, 3: 9000, 5: 9000, 10: 12000}
  gamma: {1: 0.1, 2: 0.1, 3: 0.5, 5: 0.5, 10: 0.5}
  warmup: {1: 20, 2: 20, 3: 200, 5: 100, 10: 200}
  foreground_iou: {1: 0.4, 2: 0.4, 3: 0.4, 5: 0.5, 10: 0.5}
  crop: true
  contrast_weight: {1: 0, 2: 0, 3: 0.3, 5: 0.5, 10: 0.5}
  contrast_iou: 0.5
  contrast_halve_at: {1: [], 2: [], 3: [4000, 7000], 5: [4000, 7000], 10: [4000, 8000]}
- when: {schedule: published, stage: finetune, benchmark: voc3}
  decay_at: {1: [6000], 2: [6000], 3: [6000, 8000], 5: [8000, 10000], 10: [8000, 13000]}
  steps: {1: 8000, 2: 8000, 3: 10000, 5: 12000, 10: 15000}
  gamma: {1: 0.1, 2: 0.1, 3: 0.5, 5: 0.3, 10: 0.5}
  warmup: {1: 20, 2: 20, 3: 200, 5: 200, 10: 200}
  foreground_iou: 0.5
  crop: {1: false, 2: false, 3: true, 5: true, 10: true}
  contrast_weight: {1: 0, 2: 0, 3: 0.3, 5: 0.5, 10: 0.5}
  contrast_iou: 0.6
  contrast_halve_at: {1: [], 2: [], 3: [4000, 7000], 5: [4000, 7000], 10: [6000, 10000]}
- when: {schedule: published, stage: finetune, benchmark: coco}
  decay_at: {10: [20000], 30: [30000]}
  steps: {10: 30000, 30: 40000}
  gamma: 0.3
  warmup: 200
  foreground_iou: 0.5
