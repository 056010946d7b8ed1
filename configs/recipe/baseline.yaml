# One fine-tune on the shots.
name: baseline
stages: [finetune]
