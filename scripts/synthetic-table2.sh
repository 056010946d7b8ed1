#!/usr/bin/env bash
# Synthetic-data paper, Table 2: PASCAL VOC, three splits.
source "$(dirname "$0")/common.sh"

for split in ${SPLITS:-1 2 3}; do
  benchmark=voc$split synthetic_rows
done
gather
