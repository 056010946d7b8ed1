#!/usr/bin/env bash
# Synthetic-data paper, Figure 4: the FP ratio against G, without and with the filter.
source "$(dirname "$0")/common.sh"

for g in $sizes; do
  shots=1 row "G$g" "${synthetic[@]}" "synthetic.per_class=$g" rescore=filter fp_ratio.sample=null
done
gather "table.metric=[fp_ratio.augmented,fp_ratio.rescored]" table.plot=true
