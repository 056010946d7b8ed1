#!/usr/bin/env bash
# Crop-paste paper, Table 5: ways to combine novel and base images.
source "$(dirname "$0")/common.sh"

row FSCE method=fsce recipe=baseline
row FSCE+ft method=fsce recipe=ft
row "Addition without selection" "${cnpb[@]}" paste.mode=addition select.per_class=null screen=none
row Addition "${cnpb[@]}" paste.mode=addition
row Mosaic "${cnpb[@]}" paste.mode=mosaic
row CP "${cnpb[@]}" paste.mode=cutmix select.backgrounds=random screen=none
row CBPN "${cnpb[@]}" paste.mode=cbpn
row CNPB "${cnpb[@]}"
gather
