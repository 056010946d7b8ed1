#!/usr/bin/env bash
# Synthetic-data paper, Table 7: the filter's threshold.
source "$(dirname "$0")/common.sh"

for threshold in 0.5 0.3 0.2 0.1 0; do
  row "Threshold $threshold" "${synthetic[@]}" rescore=filter filter.threshold=$threshold
done
gather
