"""FSCE's contrastive proposal encoding."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_iou

from fsod_aug.detector.extras import Extra, Losses, Regions
from fsod_aug.detector.model import FewShotRCNN

TEMPERATURE = 0.2


def contrastive_loss(embeddings: Tensor, labels: Tensor, ious: Tensor, min_iou: float) -> Tensor:
    """Pulls each well-placed region towards the others of its class. Zero when none is well placed."""
    (anchors,) = (ious >= min_iou).nonzero(as_tuple=True)
    if not len(anchors) or len(labels) < 2:
        return embeddings.sum() * 0
    itself = anchors[:, None] == torch.arange(len(labels), device=labels.device)
    similarity = embeddings[anchors] @ embeddings.T / TEMPERATURE
    log_share = similarity - similarity.masked_fill(itself, -torch.inf).logsumexp(dim=1, keepdim=True)
    same = labels[anchors, None] == labels
    return -((log_share * (same & ~itself)).sum(dim=1) / same.sum(dim=1)).mean()  # the divisor counts itself


class Contrast(Extra):
    def __init__(self, weight: float, min_iou: float, halve_at: Sequence[int]) -> None:
        super().__init__()
        self.weight, self.min_iou, self.halve_at = weight, min_iou, halve_at

    def losses(self, model: FewShotRCNN, regions: Regions, losses: Losses, step: int) -> Losses:
        embeddings = model.roi_heads.encoder(regions.prediction.class_features.float())
        ious = box_iou(regions.xyxy, regions.matched_xyxy).diagonal() * (regions.labels < len(model.classes))
        weight = self.weight / 2 ** sum(step >= milestone for milestone in self.halve_at)
        loss = contrastive_loss(embeddings, regions.labels, ious, self.min_iou)
        return losses | {"loss_contrast": weight * loss}
