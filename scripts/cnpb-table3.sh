#!/usr/bin/env bash
# Crop-paste paper, Table 3: against a second fine-tune without composites.
source "$(dirname "$0")/common.sh"

for name in TFA FSCE; do
  method=$(tr '[:upper:]' '[:lower:]' <<<$name)
  row $name "method=$method" recipe=baseline
  row $name+ft "method=$method" recipe=ft
  row $name+CNPB "method=$method" recipe=cnpb
done
gather "table.metric=[nAP50,bAP50]"
