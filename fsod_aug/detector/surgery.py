"""Growing a detector's head by class name, and giving it a method's parts."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from fsod_aug.data.errors import UserError
from fsod_aug.detector.checkpoint import PREDICTOR, Checkpoint, load_exactly
from fsod_aug.detector.model import FewShotRCNN, Parts

log = logging.getLogger(__name__)


def class_rows(name: str, tensor: Tensor, classes: Sequence[str]) -> dict[str | None, slice]:
    """The rows of a predictor tensor for each class. None is the background, or a shared regressor."""
    if "cls_score" in name:
        return {label: slice(row, row + 1) for row, label in enumerate([*classes, None])}
    if len(tensor) != 4 * len(classes):
        return {None: slice(0, 4)}
    return {label: slice(4 * row, 4 * row + 4) for row, label in enumerate(classes)}


@torch.no_grad()
def copy_rows(
    model: FewShotRCNN, tensors: dict[str, Tensor], classes: Sequence[str], background: bool
) -> None:
    """Into `model`'s predictor, the rows of every class that it shares with a source predictor."""
    for name, target in model.roi_heads.box_predictor.named_parameters():
        if (source := tensors.get(PREDICTOR + name)) is not None:
            places = class_rows(name, target, model.classes)
            for label, rows in class_rows(name, source, classes).items():
                if label in places and (background or label is not None):
                    target[places[label]] = source[rows].to(target)


def grow(base: Checkpoint, classes: Sequence[str], wanted: Parts, *, keep_head: bool = True) -> FewShotRCNN:
    """`base` with a head for `classes`. Known classes keep their rows, unless `keep_head` is off."""
    had = base.parts
    parts = replace(wanted, affine=wanted.affine or had.affine, twin=wanted.twin or had.twin)
    model = FewShotRCNN.build(base.cfg, classes, parts)
    fresh = [PREDICTOR + ".*", *([] if had.encoder else [r"roi_heads\.encoder\..*"])]
    if parts.affine and not had.affine:
        fresh.append(r"affine_\w+\..*")
        log.info("  the checkpoint has no affine layers; they start as the identity.")
    if parts.twin and not had.twin:
        fresh.append(r"roi_heads\.fc_[sl]\..*")
        log.info("  the checkpoint has no fc_s and fc_l; they start as the identity.")
        for layer in (model.roi_heads.fc_s, model.roi_heads.fc_l):
            nn.init.eye_(layer.weight)  # their input has passed a ReLU, so theirs changes nothing
    body = {name: value for name, value in base.tensors.items() if not name.startswith(PREDICTOR)}
    load_exactly(model, body, base.path, fresh, {r"roi_heads\.encoder\..*": "FSCE's projection head"})
    if keep_head and base.classes:
        _require_fit(base, model)
        nn.init.normal_(model.roi_heads.box_predictor.bbox_pred.weight, std=0.01)  # as published
        copy_rows(model, base.tensors, base.classes, background=True)
    return model


@torch.no_grad()
def borrow_regressors(model: FewShotRCNN, known: Sequence[str]) -> None:
    """New classes start with the mean box regressor of the known ones, which a few boxes cannot teach."""
    is_known = torch.tensor([name in known for name in model.classes])
    for tensor in model.roi_heads.box_predictor.bbox_pred.parameters():
        if is_known.any() and len(tensor) == 4 * len(is_known):
            by_class = tensor.unflatten(0, (-1, 4))
            by_class[~is_known] = by_class[is_known].mean(dim=0)


@torch.no_grad()
def pull_back(model: FewShotRCNN, start: dict[str, Tensor], share: float, old: Sequence[str]) -> None:
    """Move the weights part of the way back to where they began, but for the new classes' own rows."""
    trained = {
        name: value.clone() for name, value in model.state_dict().items() if name.startswith(PREDICTOR)
    }
    for name, parameter in model.named_parameters():
        parameter.lerp_(start[name].to(parameter), share)
    copy_rows(model, trained, ["" if name in old else name for name in model.classes], background=False)


def _require_fit(base: Checkpoint, model: FewShotRCNN) -> None:
    shared = base.cfg.MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG
    shape = (4 if shared else 4 * base.class_count, model.roi_heads.box_predictor.bbox_pred.in_features)
    found = base.tensors.get(name := f"{PREDICTOR}bbox_pred.weight")
    if found is None or found.shape != shape:
        raise UserError(f"{base.path}: does not fit the config: {name} should have the shape {list(shape)}.")
