name: mfdc
schedules: [defrcn, mfdc]
architecture: c4
protocol: with_base
affine: true
twin: true
pcb:
  enabled: true
