model: black-forest-labs/FLUX.1-schnell
steps: 4
guidance: 0.0
batch: 1
