#!/usr/bin/env bash
# Synthetic-data paper, Figure 5: pasted synthetic, pasted real and whole real images.
# The two real arms are an upper bound: they use novel labels beyond the K shots.
source "$(dirname "$0")/common.sh"

shots=1
for g in $sizes; do
  arm=("${synthetic[@]}" "synthetic.per_class=$g" synthetic.selector=random)
  row "pasted synthetic G$g" "${arm[@]}"
  row "pasted real G$g" "${arm[@]}" synthetic.real=true
  row "whole real G$g" "${arm[@]}" synthetic.real=true synthetic.cutout=whole
done
gather table.plot=true
