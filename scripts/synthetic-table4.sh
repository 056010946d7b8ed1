#!/usr/bin/env bash
# Synthetic-data paper, Table 4: the components, added in turn.
source "$(dirname "$0")/common.sh"

for benchmark in voc1 coco; do
  row DeFRCN "${defrcn[@]}" recipe=baseline
  row Add "${synthetic[@]}" synthetic.selector=random synthetic.saliency=none
  row "Add + Crop" "${synthetic[@]}" synthetic.selector=random
  row "Add + Crop + Select" "${synthetic[@]}"
  row "Add + Crop + Select + CLIP" "${synthetic[@]}" rescore=filter
done
gather table.metric=nAP50
