"""A detector that stock Detectron2 loads, with DeFRCN's affine layers folded into their neighbours."""

from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import get_cfg

from fsod_aug.data.errors import UserError
from fsod_aug.detector.checkpoint import Checkpoint, write_state
from fsod_aug.detector.model import FewShotRCNN


@torch.no_grad()
def _fold_affine(model: FewShotRCNN, source: Path) -> None:
    """A layer that pads with zeros absorbs a bias only away from the map's edge, so only the RPN's may."""
    heads = model.roi_heads
    rpn_conv: Any = model.proposal_generator.rpn_head.conv
    first: list[Any] = (
        [heads.res5[0].conv1, heads.res5[0].shortcut] if hasattr(heads, "res5") else [heads.box_head[0]]
    )
    first = [heads.box_head.fc1] if isinstance(first[0], torch.nn.Flatten) else first
    if not isinstance(rpn_conv, torch.nn.Conv2d) or any(
        getattr(layer, "padding", (0, 0)) != (0, 0) for layer in first
    ):
        raise UserError(f"{source}: its affine layers cannot be folded into this architecture's.")
    for affine, layers in ((model.affine_rpn, [rpn_conv]), (model.affine_rcnn, first)):
        scale, bias = affine.weight.view(1, -1, 1), affine.bias.view(1, -1, 1)
        layer: Any
        for layer in layers:
            weight = layer.weight.view(len(layer.weight), scale.shape[1], -1)
            shift = (weight * bias).sum(dim=(1, 2))
            weight *= scale
            if layer.bias is not None:
                layer.bias += shift
            else:
                layer.norm.running_mean -= shift


def _changes(values: dict, defaults: dict) -> dict:
    """Only what differs from the defaults, so that other versions of Detectron2 read it too."""
    differences = {
        key: _changes(value, defaults.get(key, {})) if isinstance(value, dict) else value
        for key, value in values.items()
        if value != defaults.get(key)
    }
    return {key: value for key, value in differences.items() if value != {}}


def write_stock(checkpoint: Checkpoint, folder: Path) -> None:
    """config.yaml, model.pth and classes.txt."""
    model = checkpoint.model()
    if model.parts.cosine or model.parts.twin:
        layer, remedy = (
            ("cosine classifier", "classifier=linear")
            if model.parts.cosine
            else ("fc_s and fc_l", "twin=false")
        )
        raise UserError(
            f"{checkpoint.path}: stock Detectron2 has no {layer}. Train with method.{remedy} to export."
        )
    if model.parts.affine:
        _fold_affine(model, checkpoint.path)
    tensors = {
        n: v for n, v in model.state_dict().items() if not n.startswith(("affine_", "roi_heads.encoder."))
    }
    write_state(folder / "model.pth", {"model": tensors})
    cfg = model.cfg.clone()
    cfg.MODEL.WEIGHTS = ""
    changes = _changes(yaml.safe_load(cfg.dump()), yaml.safe_load(get_cfg().dump()))
    (folder / "config.yaml").write_text(yaml.safe_dump({"VERSION": 2} | changes, default_flow_style=None))
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in model.classes), encoding="utf-8")
