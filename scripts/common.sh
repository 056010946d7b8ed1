# Sourced by every script here. See docs/reproducing.md.
#
#   scripts/NAME.sh [--dry-run] [key=value ...]     the keys go to every run
#
# DATASETS, RUNS: the data and output folders.   SHOTS, SEEDS, SPLITS: lists that narrow or widen a table.
# FSOD_AUG: the command, such as "torchrun --nproc-per-node=8 -m fsod_aug".
set -euo pipefail

table=$(basename "$0" .sh)
datasets=${DATASETS:-datasets}
runs=${RUNS:-runs/papers}
local_command=$(dirname "$0")/../.venv/bin/fsod-aug
if [[ -n ${FSOD_AUG:-} ]]; then
  read -ra command <<<"$FSOD_AUG"
elif [[ -x $local_command ]]; then
  command=("$local_command")
else
  command=(fsod-aug)
fi

dry_run=${DRY_RUN:-}
extra=(report.enabled=false)
for argument in "$@"; do
  case $argument in
    --dry-run | -n) dry_run=1 ;;
    *=*) extra+=("$argument") ;;
    *) echo "usage: $0 [--dry-run] [key=value ...]" >&2 && exit 2 ;;
  esac
done

benchmark=voc1
shots="1 3 5 10"
# The papers' own settings, wherever the toolkit's defaults differ from them.
paper=(screen=paper mine.cap=null fp_ratio.sample=0
  "paste.ratio=[0.2,0.5]" paste.ratio_of=crop paste.pairing=minority select.per_class=3
  "synthetic.ratio=[0.2,0.5]" synthetic.ratio_of=crop synthetic.candidates=1)
# Both papers quote DeFRCN's novel-only results.
defrcn=(method=defrcn method.protocol=novel_only)

call() {
  if [[ -n $dry_run ]]; then
    printf '%q ' "${command[@]}" "$@" && echo
  else
    "${command[@]}" "$@"
  fi
}

# row LABEL KEY=VALUE...: a run for each shot count and seed. Runs of one label are averaged, and
# `variant` keeps their folders apart. Any stage that another run has made is reused.
row() {
  local label=$1 k seed
  shift
  for k in ${SHOTS:-$shots}; do
    for seed in ${SEEDS:-0}; do
      call run "benchmark=$benchmark" "benchmark.root='$datasets'" "data.shots=$k" "seed=$seed" "label='$label'" \
        "out='$runs/$table.$benchmark.${label// /_}${variant:-}.k$k.seed$seed'" "reuse='$runs'" \
        "${paper[@]}" "$@" "${extra[@]}"
    done
  done
}

# gather KEY=VALUE...: the script's runs as one table.
gather() {
  local published=none
  [[ $table == *-table* ]] && published=$table
  call table "table.runs='$runs/$table.*'" "table.published=$published" "out='$runs/tables/$table'" "$@"
}

cnpb_rows() {
  row TFA method=tfa recipe=baseline
  row CNPB-TFA method=tfa recipe=cnpb
  row FSCE method=fsce recipe=baseline
  row CNPB-FSCE method=fsce recipe=cnpb
  row DeFRCN "${defrcn[@]}" recipe=baseline
  row CNPB-DeFRCN "${defrcn[@]}" recipe=cnpb
}

synthetic_rows() {
  row DeFRCN "${defrcn[@]}" recipe=baseline
  row "DeFRCN + synthetic" "${defrcn[@]}" recipe=synthetic
  row MFDC method=mfdc recipe=baseline
  row "MFDC + synthetic" method=mfdc recipe=synthetic
}

# What each paper's ablations vary.
cnpb=(method=fsce recipe=cnpb)
synthetic=("${defrcn[@]}" recipe=synthetic rescore=none)
sizes=${SIZES:-10 20 50 100 200}
draws=${DRAWS:-0 1 2 3 4}
