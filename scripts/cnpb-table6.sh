#!/usr/bin/env bash
# Crop-paste paper, Table 6: score intervals, augmentations, candidates and resize ratio.
source "$(dirname "$0")/common.sh"

row CNPB "${cnpb[@]}"
for interval in 0.5-0.6 0.6-0.7 0.7-0.8; do
  row "Scores $interval" "${cnpb[@]}" "mine.threshold=${interval%-*}" "mine.ceiling=${interval#*-}"
done
for augment in crop jitter flip rotate trivial; do
  row "Augment $augment" "${cnpb[@]}" paste.augment=$augment
done
for candidates in 10 100 10000; do
  row "$candidates candidates" "${cnpb[@]}" paste.candidates=$candidates
done
row "Resize ratio 2" "${cnpb[@]}" "paste.ratio=[0.5,0.5]"
row "Resize ratio 5" "${cnpb[@]}" "paste.ratio=[0.2,0.2]"
gather
