#!/usr/bin/env bash
# Synthetic-data paper, Figure 3: the seven prefix sets against G.
source "$(dirname "$0")/common.sh"

for prompts in none a one a5 one5 real adj; do
  for g in $sizes; do
    row "$prompts G$g" "${synthetic[@]}" generator.prompts=$prompts "synthetic.per_class=$g" synthetic.selector=random
  done
done
gather table.plot=true
