#!/usr/bin/env bash
# Synthetic-data paper, Table 3: COCO.
source "$(dirname "$0")/common.sh"

benchmark=coco shots="1 3 5 10 30" synthetic_rows
gather "table.metric=[nAP,nAP75]"
