#!/usr/bin/env bash
# Synthetic-data paper, Table 9: two generators, five random draws each.
# GLIDE names a folder of GLIDE's pictures, a folder per class; without it that row is left out.
source "$(dirname "$0")/common.sh"

for draw in $draws; do
  variant=.draw$draw
  random=("${synthetic[@]}" synthetic.selector=random "synthetic.draw=$draw")
  row "Stable Diffusion" "${random[@]}"
  if [[ -n ${GLIDE:-} ]]; then
    row GLIDE "${random[@]}" "synthetic.images='$GLIDE'"
  fi
done
[[ -n ${GLIDE:-} ]] || echo "# GLIDE is not set, so its row is left out." >&2
gather
