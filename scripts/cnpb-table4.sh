#!/usr/bin/env bash
# Crop-paste paper, Table 4: the steps of the selection.
source "$(dirname "$0")/common.sh"

row FSCE method=fsce recipe=baseline
row FSCE+ft method=fsce recipe=ft
row CNPB "${cnpb[@]}"
row "CNPB without FP" "${cnpb[@]}" select.backgrounds=random
row "CNPB without same category" "${cnpb[@]}" paste.same_category=false
for n in 1 3 5 10; do
  row CNPB-$n "${cnpb[@]}" select.per_class=$n mine.threshold=0.7 mine.ceiling=0.8 screen=none
done
row Majority-based "${cnpb[@]}" paste.pairing=majority
row "CNPB without removal" "${cnpb[@]}" screen=none
gather
