- when: {stage: [novel, finetune], schedule: auto}
  pace: 80
  batch: 8
  group: 4
  rois: 32
- when: {schedule: published, stage: base, benchmark: [voc1, voc2, voc3]}
  decay_at: [12000, 16000]
  steps: 18000
- when: {schedule: published, stage: finetune, benchmark: [voc1, voc2, voc3]}
  lr: 0.001
  decay_at: {1: [3500], 2: [7000], 3: [10500], 5: [17500], 10: [35000]}
  steps: {1: 4000, 2: 8000, 3: 12000, 5: 20000, 10: 40000}
# Only the seed-0 configs have these two irregularities.
- when: {schedule: published, stage: finetune, benchmark: [voc1, voc3], seed: 0, classifier: cosine}
  warmup: {1: 0, 2: 0, 3: 10, 5: 10, 10: 10}
  decay_at: {1: [3000], 2: [7000], 3: [11000], 5: [18000], 10: [36000]}
- when: {schedule: published, stage: finetune, benchmark: voc2, seed: 0}
  lr: 0.005
- when: {schedule: published, stage: novel}
  lr: 0.01
  steps: {1: 500, 2: 1500, 3: 1500, 5: 1500, 10: 2000, 30: 6000}
- when: {schedule: published, stage: finetune, benchmark: coco}
  lr: 0.001
  warmup: 10
  decay_at: {1: [14400], 2: [28800], 3: [43200], 5: [72000], 10: [144000], 30: [216000]}
  steps: {1: 16000, 2: 32000, 3: 48000, 5: 80000, 10: 160000, 30: 240000}
