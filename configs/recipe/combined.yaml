# @package _global_
# Both papers: the second fine-tune gets both kinds of composite.
recipe:
  name: combined
  stages: [generate, finetune, mine, select, paste, augmented]
rescore: filter
