#!/usr/bin/env bash
# Synthetic-data paper, Table 8: the names in the filter's softmax.
source "$(dirname "$0")/common.sh"

for names in novel all; do
  # The paper's VOC row equals its Table 7 at a threshold of 0.2.
  row "$names names" "${synthetic[@]}" rescore=filter filter.names=$names filter.threshold=0.2
  benchmark=coco row "$names names" "${synthetic[@]}" rescore=filter filter.names=$names
done
gather table.metric=nAP50
