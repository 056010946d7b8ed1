#!/usr/bin/env bash
# Crop-paste paper, Figure 1: the FP ratio on the whole base set, before and after.
source "$(dirname "$0")/common.sh"

row TFA method=tfa recipe=cnpb fp_ratio.sample=null
row FSCE method=fsce recipe=cnpb fp_ratio.sample=null
row DeFRCN "${defrcn[@]}" recipe=cnpb fp_ratio.sample=null
gather "table.metric=[fp_ratio.finetune,fp_ratio.augmented]" table.plot=true
