# Figures printed in the two papers, for `fsod-aug table`. None of them was measured by this project.
# A row runs through `shots` for each of `benchmarks` in turn.
cnpb-table1:
  main: true
  source: arXiv 2302.14452, Table 1
  benchmarks: [voc1, voc2, voc3]
  shots: [1, 3, 5, 10]
  measures:
    nAP50:
      TFA: [39.8, 44.7, 55.7, 56.0, 23.5, 34.1, 35.1, 39.1, 30.8, 42.8, 49.5, 49.8]
      CNPB-TFA: [48.0, 52.8, 58.9, 59.1, 25.9, 42.1, 38.7, 43.0, 35.4, 44.1, 50.5, 52.3]
      FSCE: [44.2, 51.4, 61.9, 63.4, 27.3, 43.5, 44.2, 50.2, 37.2, 47.5, 54.6, 58.5]
      CNPB-FSCE: [50.9, 54.4, 62.4, 63.0, 32.4, 46.4, 49.6, 53.5, 40.1, 48.0, 53.4, 57.8]
      DeFRCN: [53.6, 61.5, 64.1, 60.8, 30.1, 47.0, 53.3, 47.9, 48.4, 52.3, 54.9, 57.4]
      CNPB-DeFRCN: [57.2, 63.0, 66.2, 66.6, 39.7, 51.8, 54.7, 53.1, 51.0, 56.9, 57.0, 60.7]
cnpb-table2:
  main: true
  source: arXiv 2302.14452, Table 2
  benchmarks: [coco]
  shots: [10, 30]
  measures:
    nAP:
      TFA: [10.0, 13.7]
      CNPB-TFA: [10.6, 15.0]
      FSCE: [11.1, 15.3]
      CNPB-FSCE: [11.6, 16.0]
      DeFRCN: [18.5, 22.6]
      CNPB-DeFRCN: [20.3, 23.1]
    nAP50:
      CNPB-TFA: [20.7, 27.5]
      CNPB-FSCE: [23.7, 30.9]
      CNPB-DeFRCN: [35.5, 40.0]
    nAP75:
      TFA: [9.3, 13.4]
      CNPB-TFA: [9.8, 14.4]
      FSCE: [9.8, 14.2]
      CNPB-FSCE: [10.2, 14.9]
      CNPB-DeFRCN: [20.3, 23.8]
cnpb-table3:
  source: arXiv 2302.14452, Table 3
  <<: &split1
    benchmarks: [voc1]
    shots: [1, 3, 5, 10]
  measures:
    nAP50:
      TFA: [40.0, 47.7, 56.0, 58.1]
      TFA+ft: [41.9, 48.0, 55.7, 58.2]
      TFA+CNPB: [48.0, 52.8, 58.9, 59.1]
      FSCE: &fsce [44.7, 50.2, 59.0, 61.7]
      FSCE+ft: &fsce_ft [43.5, 49.9, 59.4, 61.7]
      FSCE+CNPB: &cnpb [50.9, 54.4, 62.4, 63.0]
    bAP50:
      TFA: [79.4, 79.4, 79.3, 79.5]
      TFA+ft: [79.4, 79.2, 79.1, 79.2]
      TFA+CNPB: [79.0, 79.4, 79.4, 79.4]
      FSCE: [78.3, 75.4, 75.8, 75.7]
      FSCE+ft: [77.5, 74.9, 74.3, 75.5]
      FSCE+CNPB: [77.9, 76.7, 76.0, 76.8]
cnpb-table4:
  source: arXiv 2302.14452, Table 4
  <<: *split1
  measures:
    nAP50:
      FSCE: *fsce
      FSCE+ft: *fsce_ft
      CNPB: *cnpb
      CNPB without FP: [45.4, 51.4, 58.2, 62.2]
      CNPB without same category: [47.5, 53.2, 61.3, 61.9]
      CNPB-1: [46.8, 54.3, 59.3, 62.1]
      CNPB-3: [46.8, 49.6, 59.7, 62.5]
      CNPB-5: [46.8, 49.6, 58.4, 62.0]
      CNPB-10: [46.8, 49.6, 58.4, 60.6]
      Majority-based: [47.5, 53.4, 61.0, 61.1]
      CNPB without removal: [43.6, 50.7, 61.1, 61.5]
cnpb-table5:
  source: arXiv 2302.14452, Table 5
  <<: *split1
  measures:
    nAP50:
      FSCE: *fsce
      FSCE+ft: *fsce_ft
      Addition without selection: [37.7, 44.5, 55.2, 58.2]
      Addition: [43.5, 48.7, 60.2, 61.3]
      Mosaic: [44.4, 50.9, 59.1, 63.0]
      CP: [44.2, 48.0, 59.0, 61.5]
      CBPN: [43.9, 47.1, 58.6, 61.2]
      CNPB: *cnpb
cnpb-table6:
  source: arXiv 2302.14452, Table 6
  <<: *split1
  measures:
    nAP50:
      CNPB: *cnpb
      Scores 0.5-0.6: [46.3, 52.4, 60.3, 63.8]
      Scores 0.6-0.7: [45.2, 55.0, 60.9, 62.8]
      Scores 0.7-0.8: [45.8, 52.3, 60.6, 62.5]
      Augment crop: [51.0, 53.1, 61.8, 62.9]
      Augment jitter: [50.9, 53.5, 61.3, 62.7]
      Augment flip: [49.5, 52.3, 61.8, 62.2]
      Augment rotate: [50.7, 52.0, 61.3, 62.6]
      Augment trivial: [49.4, 52.8, 61.7, 62.2]
      10 candidates: [47.7, 52.9, 62.3, 62.9]
      100 candidates: [50.6, 53.5, 61.2, 62.6]
      10000 candidates: [50.4, 53.6, 61.2, 63.7]
      Resize ratio 2: [49.5, 54.4, 61.5, 61.8]
      Resize ratio 5: [49.8, 53.3, 61.9, 63.4]
synthetic-table2:
  main: true
  source: arXiv 2303.13221, Table 2
  benchmarks: [voc1, voc2, voc3]
  shots: [1, 3, 5, 10]
  measures:
    nAP50:
      DeFRCN: [53.6, 61.5, 64.1, 60.8, 30.1, 47.0, 53.3, 47.9, 48.4, 52.3, 54.9, 57.4]
      DeFRCN + synthetic: [67.5, 69.8, 71.1, 71.5, 52.0, 54.3, 57.5, 57.4, 55.9, 58.6, 59.6, 63.9]
      MFDC: [63.4, 67.7, 69.4, 68.1, 42.1, 53.4, 55.3, 53.8, 56.1, 59.0, 62.2, 63.7]
      MFDC + synthetic: [68.9, 69.5, 70.9, 73.3, 50.5, 56.8, 58.9, 55.6, 59.9, 62.8, 65.3, 66.9]
synthetic-table3:
  main: true
  source: arXiv 2303.13221, Table 3
  benchmarks: [coco]
  shots: [1, 3, 5, 10, 30]
  measures:
    nAP:
      DeFRCN: [6.5, 13.4, 15.3, 18.5, 22.6]
      DeFRCN + synthetic: [18.1, 19.2, 19.8, 20.7, 23.1]
      MFDC: [10.8, 15.0, 16.4, 19.4, 22.7]
      MFDC + synthetic: [18.1, 18.6, 19.5, 20.3, 22.5]
    nAP75:
      DeFRCN: [6.9, 13.6, 14.6, 17.6, 22.3]
      DeFRCN + synthetic: [19.5, 20.2, 20.4, 21.3, 23.9]
      MFDC: [11.6, 15.5, 17.3, 20.2, 23.2]
      MFDC + synthetic: [19.0, 19.4, 20.1, 20.9, 23.0]
synthetic-table4:
  source: arXiv 2303.13221, Table 4
  benchmarks: [voc1, coco]
  shots: [1, 3, 5, 10]
  measures:
    nAP50:  # COCO's partial rows are left out: which components they have is unclear in our copy
      DeFRCN: [52.5, 60.8, 62.7, 61.9, 16.2, 25.4, 28.9, 33.6]
      Add: [51.9, 60.0, 61.9, 63.6, null, null, null, null]
      Add + Crop: [62.2, 65.5, 66.5, 67.8, null, null, null, null]
      Add + Crop + Select: [63.5, 66.3, 67.5, 69.0, null, null, null, null]
      Add + Crop + Select + CLIP: [67.5, 69.8, 71.1, 71.5, 29.2, 32.2, 33.1, 35.1]
synthetic-table5:
  source: arXiv 2303.13221, Table 5
  <<: *split1
  measures:
    nAP50:
      box: [62.7, 65.2, 65.4, 66.8]
      saliency: [60.4, 63.1, 63.9, 65.5]
      segmentation: [61.5, 63.9, 64.2, 66.0]
synthetic-table6:
  source: arXiv 2303.13221, Table 6
  <<: *split1
  measures:
    nAP50:
      random: [62.6, 65.9, 66.8, 68.2]
      syn_max: [61.6, 64.6, 66.6, 68.5]
      clip_max: [59.9, 64.2, 65.9, 67.2]
      instance_max: [61.6, 65.2, 67.2, 68.6]
      clip_uniform: [63.4, 66.1, 66.7, 68.6]
      instance_uniform: [60.6, 64.7, 67.4, 68.3]
      kmeans: [62.6, 66.6, 66.6, 67.9]
      spectral: [63.5, 66.3, 67.5, 69.0]
synthetic-table7:
  source: arXiv 2303.13221, Table 7
  <<: *split1
  measures:
    nAP50:
      Threshold 0.5: [65.2, 68.4, 68.1, 69.6]
      Threshold 0.3: [65.8, 68.6, 67.5, 69.2]
      Threshold 0.2: [66.3, 70.2, 70.0, 71.2]
      Threshold 0.1: [67.5, 69.8, 71.1, 71.5]
      Threshold 0: [63.5, 66.3, 67.5, 69.0]
synthetic-table8:
  source: arXiv 2303.13221, Table 8
  benchmarks: [voc1, coco]
  shots: [1, 3, 5, 10]
  measures:
    nAP50:
      novel names: [62.2, 66.3, 65.7, 68.1, 29.2, 32.2, 33.1, 35.1]
      all names: [66.3, 70.2, 70.0, 71.2, 27.4, 29.1, 30.8, 31.5]
synthetic-table9:
  source: arXiv 2303.13221, Table 9
  <<: *split1
  measures:
    nAP50:
      Stable Diffusion: [62.6, 65.9, 66.8, 68.2]
      GLIDE: [60.3, 64.7, 64.1, 66.1]
