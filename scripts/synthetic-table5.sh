#!/usr/bin/env bash
# Synthetic-data paper, Table 5: pasting by box or by mask, averaged over G.
# SEGMENTATION names a segmentation model (.onnx) or a folder of masks; without it that row is left out.
source "$(dirname "$0")/common.sh"

for g in $sizes; do
  variant=.g$g
  row box "${synthetic[@]}" "synthetic.per_class=$g"
  row saliency "${synthetic[@]}" "synthetic.per_class=$g" synthetic.cutout=saliency
  if [[ -n ${SEGMENTATION:-} ]]; then
    row segmentation "${synthetic[@]}" "synthetic.per_class=$g" synthetic.cutout=segmentation \
      "synthetic.segmentation='$SEGMENTATION'"
  fi
done
[[ -n ${SEGMENTATION:-} ]] || echo "# SEGMENTATION is not set, so the segmentation row is left out." >&2
gather
