# These follow DeFRCN's rules.
- when: {stage: finetune, shots: [1, 2, 3]}
  distill_distribution: true
- when: {stage: finetune, schedule: auto}
  body_lr: 0.1
  distill_from: 30
- when: {schedule: published, stage: base}
  batch: 8
  lr: 0.01
  decay_at: [20000, 26600]
  steps: 30000
- when: {schedule: published, stage: base, benchmark: coco}
  decay_at: [170000, 200000]
  steps: 220000
- when: {schedule: published, stage: finetune}
  lr: 0.005
- when: {schedule: published, stage: finetune, benchmark: [voc1, voc2, voc3]}
  group: 4
  distill_from: 200
  decay_at: {1: [600], 2: [600], 3: [1000], 5: [1200], 10: [2000]}
  steps: {1: 800, 2: 800, 3: 1200, 5: 1500, 10: 2400}
- when: {schedule: published, stage: finetune, benchmark: coco}
  batch: 8
  distill_from: 1000
  decay_at: {1: [2800], 2: [3200], 3: [3600], 5: [4000], 10: [4800], 30: [8000]}
  steps: {1: 3200, 2: 3600, 3: 4000, 5: 4400, 10: 5600, 30: 9600}
