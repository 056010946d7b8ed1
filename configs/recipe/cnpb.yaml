# Crop-paste: fine-tune, mine false positives, screen them, paste, fine-tune again.
name: cnpb
stages: [finetune, mine, select, paste, augmented]
