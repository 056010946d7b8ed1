"""Detectron2 configs, read without running code."""

from pathlib import Path

from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager

from fsod_aug.data.errors import UserError, first_line

if hasattr(PathManager, "set_logging"):  # iopath's telemetry prints a traceback when it fails
    PathManager.set_logging(enable_logging=False)


def read_config(path: Path) -> CfgNode:
    if not path.is_file():
        raise UserError(f"{path}: no such Detectron2 config.")
    if path.suffix == ".py":
        raise UserError(f"{path}: a Python config runs code when loaded. Give a YAML config.")
    cfg = get_cfg()
    try:
        cfg.merge_from_file(str(path), allow_unsafe=False)
    except Exception as error:  # YAML, yacs and Detectron2 each raise their own kinds
        raise UserError(f"{path}: not a Detectron2 YAML config: {first_line(error)}") from error
    return _box_detector(cfg, path)


def parse_config(text: str, source: Path) -> CfgNode:
    """The config stored in one of our checkpoints, perhaps by another version of Detectron2."""
    cfg = get_cfg()
    cfg.set_new_allowed(True)
    cfg.merge_from_other_cfg(CfgNode.load_cfg(text))
    return _box_detector(cfg, source)


def _box_detector(cfg: CfgNode, source: Path) -> CfgNode:
    model = cfg.MODEL
    for key, value, allowed in (
        ("META_ARCHITECTURE", model.META_ARCHITECTURE, ["GeneralizedRCNN"]),
        ("PROPOSAL_GENERATOR.NAME", model.PROPOSAL_GENERATOR.NAME, ["RPN"]),
        ("ROI_HEADS.NAME", model.ROI_HEADS.NAME, ["StandardROIHeads", "Res5ROIHeads"]),
        ("ROI_BOX_HEAD.POOLER_TYPE", model.ROI_BOX_HEAD.POOLER_TYPE, ["ROIAlignV2", "ROIAlign", "ROIPool"]),
    ):
        if value not in allowed:
            raise UserError(f"{source}: MODEL.{key} is {value}; a Faster R-CNN has {' or '.join(allowed)}.")
    if cfg.INPUT.FORMAT not in ("RGB", "BGR"):
        raise UserError(f"{source}: INPUT.FORMAT is {cfg.INPUT.FORMAT}; only RGB and BGR are supported.")
    model.MASK_ON = model.KEYPOINT_ON = False
    return cfg
