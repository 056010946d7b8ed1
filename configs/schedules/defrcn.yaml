# MFDC builds on these rules.
- when: {stage: base}
  roi_gradient: 0.75
- when: {stage: finetune}
  trainable: [res4, affine, rpn, twin, predictor]
  dropout: 0.8
  roi_gradient: 0.001
# AdamW would undo the scaling of res4's gradient, so the short schedule leaves res4 frozen.
- when: {stage: finetune, schedule: auto}
  trainable: [affine, rpn, twin, predictor]
  dropout: 0.5
- when: {schedule: published}
  weight_decay: 0.00005
- when: {schedule: published, stage: base, benchmark: [voc1, voc2, voc3]}
  decay_at: [10000, 13300]
  steps: 15000
- when: {schedule: published, stage: finetune}
  lr: 0.01
- when: {schedule: published, stage: finetune, benchmark: [voc1, voc2, voc3]}
  decay_at: {1: [800], 2: [1200], 3: [1600], 5: [2000], 10: [3200]}
  steps: {1: 1000, 2: 1500, 3: 2000, 5: 2500, 10: 4000}
- when: {schedule: published, stage: finetune, benchmark: [voc1, voc2, voc3], protocol: novel_only}
  decay_at: {1: [640], 2: [960], 3: [1280], 5: [1600], 10: [3200]}
  steps: {1: 800, 2: 1200, 3: 1600, 5: 2000, 10: 4000}
- when: {schedule: published, stage: finetune, benchmark: coco}
  roi_gradient: 0.01
  merge_shots: true
  decay_at: {1: [2560], 2: [3200], 3: [3840], 5: [4800], 10: [4800], 30: [9600]}
  steps: {1: 3200, 2: 4000, 3: 4800, 5: 6000, 10: 6000, 30: 12000}
- when: {schedule: published, stage: finetune, benchmark: coco, protocol: novel_only}
  decay_at: {1: [800], 2: [1200], 3: [1600], 5: [2000], 10: [2000], 30: [3200]}
  steps: {1: 1000, 2: 1500, 3: 2000, 5: 2500, 10: 2500, 30: 4000}
