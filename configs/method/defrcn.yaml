name: defrcn
schedules: [defrcn]
architecture: c4
affine: true
pcb:
  enabled: true
