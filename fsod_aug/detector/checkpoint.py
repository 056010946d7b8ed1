"""A detector's tensors with its config and class names."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from detectron2.config import CfgNode
from torch import Tensor

from fsod_aug.data.errors import UserError, listing
from fsod_aug.data.files import FORMAT_VERSION, atomic, require_known_format
from fsod_aug.detector.config import parse_config, read_config
from fsod_aug.detector.model import FewShotRCNN, Parts
from fsod_aug.runtime.tensors import read_tensors

log = logging.getLogger(__name__)

PREDICTOR = "roi_heads.box_predictor."
SPARE = {
    r".*\.cell_anchors\.\d+|pixel_(mean|std)|.*\.num_batches_tracked": "derived from the config",
    r"roi_heads\.queue_\w+": "MFDC's memory, which starts empty",
    r"roi_heads\.(mask|keypoint)_head\..*": "heads for masks or keypoints",
}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    cfg: CfgNode
    tensors: dict[str, Tensor]
    classes: list[str] | None  # in head order; only our own files store them

    @classmethod
    def read(cls, path: Path, config: Path | None = None) -> "Checkpoint":
        tensors, content = read_tensors(path)
        ours = content["fsod_aug"] if isinstance(content.get("fsod_aug"), dict) else {}
        require_known_format(path, ours.get("format_version", FORMAT_VERSION))
        if not config and not ours:
            raise UserError(f"{path}: detector.config should name the Detectron2 YAML of these weights.")
        if f"{PREDICTOR}cls_score.weight" not in tensors:
            raise UserError(
                f"{path}: does not fit: it has no Faster R-CNN box predictor. "
                "ImageNet weights go in detector.pretrained."
            )
        cfg = read_config(config) if config else parse_config(ours["config"], path)
        return cls(path, cfg, tensors, ours.get("classes"))

    @property
    def class_count(self) -> int:
        return len(self.tensors[f"{PREDICTOR}cls_score.weight"]) - 1

    @property
    def parts(self) -> Parts:
        return Parts.of(self.tensors)

    def named(self, classes: Sequence[str]) -> "Checkpoint":
        if len(classes) != self.class_count or len(set(classes)) < len(classes):
            raise UserError(
                f"{self.path}: has {self.class_count} classes, but detector.classes names {len(set(classes))}."
            )
        return replace(self, classes=list(classes))

    def model(self) -> FewShotRCNN:
        """Exactly the stored detector. Classes without names are called by their index."""
        classes = self.classes or [str(index) for index in range(self.class_count)]
        model = FewShotRCNN.build(self.cfg, classes, self.parts)
        load_exactly(model, self.tensors, self.path)
        return model


def load_exactly(
    model: FewShotRCNN,
    tensors: Mapping[str, Tensor],
    source: object,
    fresh: Iterable[str] = (),
    spare: Mapping[str, str] | None = None,
) -> None:
    """Load `tensors`, accounting for each one.

    Only those that match a `fresh` pattern may be missing, and only those that match a `spare`
    pattern may go unused.
    """
    own = model.state_dict()
    patterns = list(fresh)
    unused = [name for name in tensors if name not in own]
    for pattern, reason in (SPARE | dict(spare or {})).items():
        if explained := [name for name in unused if re.fullmatch(pattern, name)]:
            log.info(f"  {source}: {len(explained)} unused ({reason}): {listing(explained, 2)}.")
            unused = [name for name in unused if name not in explained]
    shared = {name: tensors[name] for name in own if name in tensors}
    problems = {
        "of another shape": [
            f"{name} {list(value.shape)} for {list(own[name].shape)}"
            for name, value in shared.items()
            if value.shape != own[name].shape
        ],
        "missing": [n for n in own if n not in tensors and not any(re.fullmatch(p, n) for p in patterns)],
        "that the model has no place for": unused,
        "not finite": [name for name, value in shared.items() if not value.isfinite().all()],
    }
    for problem, names in problems.items():
        if names:
            raise UserError(
                f"{source}: does not fit the config: {len(names)} tensors {problem}: {listing(names, 2)}."
            )
    model.load_state_dict(own | shared)


def save(model: FewShotRCNN, path: Path) -> None:
    """Stock Detectron2's layout, with our own facts under one more key."""
    cfg = model.cfg.clone()
    cfg.MODEL.WEIGHTS = ""
    content = {
        "model": {name: value.cpu().contiguous() for name, value in model.state_dict().items()},
        "fsod_aug": {"format_version": FORMAT_VERSION, "classes": model.classes, "config": cfg.dump()},
    }
    write_state(path, content)


def write_state(path: Path, content: object) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:  # a file object keeps its name out of the bytes
        try:
            torch.save(content, file)
        except RuntimeError as error:  # PyTorch hides a full disk behind an error of its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
