"""A fresh detector on an ImageNet backbone: MSRA's, torchvision's or timm's."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from torch import Tensor

from fsod_aug.detector.checkpoint import PREDICTOR, load_exactly
from fsod_aug.detector.model import FewShotRCNN, Parts
from fsod_aug.runtime.hub import fetching, timm_model
from fsod_aug.runtime.tensors import read_tensors

log = logging.getLogger(__name__)

IMAGENET_STD = (58.395, 57.12, 57.375)  # RGB
TORCHVISION_NAMES = (
    (r"^(conv1|bn1)", r"stem.\1"),
    (r"bn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
    *((f"^layer{stage}", f"res{stage + 1}") for stage in range(1, 5)),
)
NOT_RESNET = r"(?!.*\b(stem|res\d)\.).*"


def _read(source: str) -> dict[str, Tensor]:
    if source.startswith("timm/"):
        return timm_model(source.removeprefix("timm/"), "detector.pretrained").state_dict()
    if "://" in source:
        with fetching(source, "detector.pretrained"):
            source = PathManager.get_local_path(source)
    return read_tensors(Path(source))[0]


def _from_torchvision(tensors: dict[str, Tensor], cfg: CfgNode) -> dict[str, Tensor]:
    renamed = {}
    for name, value in tensors.items():
        for pattern, replacement in TORCHVISION_NAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = value
    # The first convolution absorbs the config's channel order and scale.
    first = renamed["stem.conv1.weight"] / torch.tensor(IMAGENET_STD)[:, None, None]
    first = first.flip(1) if cfg.INPUT.FORMAT == "BGR" else first
    return renamed | {"stem.conv1.weight": first * torch.tensor(cfg.MODEL.PIXEL_STD)[:, None, None]}


def from_imagenet(cfg: CfgNode, classes: Sequence[str], parts: Parts, source: str | None) -> FewShotRCNN:
    """`source` is a file, a URL or `timm/NAME`; by default the config's, or timm's of the same depth."""
    source = source or cfg.MODEL.WEIGHTS or f"timm/resnet{cfg.MODEL.RESNETS.DEPTH}.a1_in1k"
    tensors = _read(source)
    fresh = [NOT_RESNET]
    if "layer1.0.conv1.weight" in tensors:
        cfg = cfg.clone()
        if cfg.MODEL.RESNETS.STRIDE_IN_1X1 and cfg.MODEL.RESNETS.DEPTH >= 50:
            log.info(f"{source} strides in its 3x3 convolutions, so STRIDE_IN_1X1 is turned off.")
        cfg.MODEL.RESNETS.STRIDE_IN_1X1 = False
        tensors = _from_torchvision(tensors, cfg)
    elif "conv1_w" in tensors:
        tensors, _ = convert_c2_detectron_names(
            {n: v for n, v in tensors.items() if not n.endswith("_momentum")}
        )
        fresh.append(r".*\.running_(mean|var)")  # MSRA's norms come already folded
    model = FewShotRCNN.build(cfg, classes, parts)
    prefixes = r"^(backbone\.bottom_up\.|backbone\.|roi_heads\.)(?=stem\.|res\d\.)"
    places = {re.sub(prefixes, "", name): name for name in model.state_dict()}
    placed = {places.get(name, name): v for name, v in tensors.items() if not name.startswith(PREDICTOR)}
    spare = {r"(fc|fc1000|linear|stem\.fc)\..*|stem\.conv1\.bias": "ImageNet's own layers"}
    load_exactly(model, placed, source, fresh, spare)
    return model
