#!/usr/bin/env bash
# Crop-paste paper, Table 2: COCO.
source "$(dirname "$0")/common.sh"

benchmark=coco shots="10 30" cnpb_rows
gather "table.metric=[nAP,nAP50,nAP75]"
