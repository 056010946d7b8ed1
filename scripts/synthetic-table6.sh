#!/usr/bin/env bash
# Synthetic-data paper, Table 6: the eight selectors.
source "$(dirname "$0")/common.sh"

for draw in $draws; do
  variant=.draw$draw row random "${synthetic[@]}" synthetic.selector=random "synthetic.draw=$draw"
done
for selector in syn_max clip_max instance_max clip_uniform instance_uniform kmeans spectral; do
  row $selector "${synthetic[@]}" synthetic.selector=$selector
done
gather
