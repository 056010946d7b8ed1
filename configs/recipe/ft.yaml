# Crop-paste's control ("+ft"): the second fine-tune without composites.
name: ft
stages: [finetune, augmented]
