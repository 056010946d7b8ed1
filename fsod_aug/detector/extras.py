"""The hooks by which a method adds to plain fine-tuning."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from detectron2.structures import Instances
from torch import Tensor, nn

from fsod_aug.detector.checkpoint import PREDICTOR
from fsod_aug.detector.model import FewShotRCNN, Prediction
from fsod_aug.detector.surgery import copy_rows

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Regions:
    """The sampled regions of one group of images, with what the head made of them."""

    rois: list[Instances]
    prediction: Prediction
    place: int = 0  # of the group in its batch

    @cached_property
    def labels(self) -> Tensor:
        return torch.cat([each.gt_classes for each in self.rois])

    @cached_property
    def xyxy(self) -> Tensor:
        return torch.cat([each.proposal_boxes.tensor for each in self.rois])

    @cached_property
    def matched_xyxy(self) -> Tensor:
        """The true box that each region overlaps most."""
        return torch.cat([(r.gt_boxes if r.has("gt_boxes") else r.proposal_boxes).tensor for r in self.rois])


class Extra(nn.Module):
    """Its buffers are saved and restored with an unfinished training."""

    def losses(self, model: FewShotRCNN, regions: Regions, losses: Losses, step: int) -> Losses:
        return losses

    def after_step(self, model: FewShotRCNN) -> None:
        pass


class KeepRows(Extra):
    """Holds the predictor's rows for these classes, and for the background, where they began."""

    def __init__(self, model: FewShotRCNN, classes: Sequence[str]) -> None:
        super().__init__()
        self.classes = [name if name in classes else "" for name in model.classes]  # no class is named ""
        predictor = model.roi_heads.box_predictor
        self.start = {
            PREDICTOR + name: value.detach().clone() for name, value in predictor.named_parameters()
        }

    def after_step(self, model: FewShotRCNN) -> None:
        copy_rows(model, self.start, self.classes, background=True)
