#!/usr/bin/env bash
# Crop-paste paper, Table 1: PASCAL VOC, three splits.
source "$(dirname "$0")/common.sh"

for split in ${SPLITS:-1 2 3}; do
  benchmark=voc$split cnpb_rows
done
gather
