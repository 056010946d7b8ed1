name: tfa
schedules: [tfa]
classifier: cosine
