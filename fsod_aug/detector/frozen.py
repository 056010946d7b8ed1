"""Splitting a model at its first trained layer, and remembering what the frozen side computed."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.modeling.proposal_generator.proposal_utils import add_ground_truth_to_proposals
from detectron2.structures import Instances
from torch import Tensor, nn

from fsod_aug.detector.model import Features, FewShotRCNN, through
from fsod_aug.detector.rpn import rpn_losses
from fsod_aug.detector.views import IGNORED, View, in_doubt, render, targets_of
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.threads import chunks, infer, prefetch

WINDOW = 32  # views prepared together

GROUPS = {
    "resnet": ("backbone.bottom_up.", "backbone.stem.", "backbone.res"),
    "res4": ("backbone.bottom_up.res4.", "backbone.res4."),
    "fpn": ("backbone.fpn_", "backbone.top_block."),
    "rpn": ("proposal_generator.",),
    "head": ("roi_heads.box_head.", "roi_heads.res5."),
    "fc2": ("roi_heads.box_head.fc2.",),
    "affine": ("affine_",),
    "twin": ("roi_heads.fc_s.", "roi_heads.fc_l."),
    "encoder": ("roi_heads.encoder.",),
    "predictor": ("roi_heads.box_predictor.",),
}


def prefixes(groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(prefix for group in groups for prefix in GROUPS[group])


def freeze_all_but(model: FewShotRCNN, groups: Iterable[str]) -> None:
    """What the config's FREEZE_AT froze stays frozen."""
    trained = prefixes(groups)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(parameter.requires_grad and name.startswith(trained))


def trains(*modules: nn.Module) -> bool:
    return any(parameter.requires_grad for module in modules for parameter in module.parameters())


def _cut(steps: list[nn.Module]) -> tuple[list[nn.Module], list[nn.Module]]:
    first = next((index for index, step in enumerate(steps) if trains(step)), len(steps))
    return steps[:first], steps[first:]


@dataclass(frozen=True)
class Prepared:
    """A view after the frozen layers: pixels, feature maps, or proposals with their `vectors`."""

    targets: Instances
    value: Any

    @property
    def bytes(self) -> int:
        value = self.value.vectors if isinstance(self.value, Instances) else self.value
        return sum(tensor.nbytes for tensor in (value.values() if isinstance(value, dict) else [value]))


class SplitModel:
    """Each image passes alone, so that a cached view is exactly what recomputing it would give."""

    def __init__(self, model: FewShotRCNN, compute: Compute, cache_bytes: float) -> None:
        self.model, self.compute, self.room = model, compute, cache_bytes
        self.cache: dict[View, Prepared] = {}
        self.frozen_backbone, self.live_backbone = _cut(model.backbone_steps())
        self.frozen_head, self.live_head = _cut(model.head_steps())
        rpn = model.proposal_generator
        self.live_rpn = trains(rpn, *([model.affine_rpn] if model.parts.affine else []))
        shrinks = any(isinstance(step, nn.Linear | nn.Sequential) for step in self.frozen_head)
        self.keeps_regions = shrinks and not (self.live_backbone or self.live_rpn)
        if not self.keeps_regions:
            self.frozen_head, self.live_head = [], model.head_steps()
        rpn.eval()  # it only proposes, though as many boxes as in training
        for limits in (rpn.pre_nms_topk, rpn.post_nms_topk):
            limits[False] = limits[True]
        model.roi_heads.proposal_append_gt = False  # `_propose` does it

    def _propose(self, features: Features, labels: Instances) -> tuple[Instances, dict[str, Tensor]]:
        levels = self.model.rpn_inputs(features)
        (proposals,) = self.model.propose(levels, [labels.image_size])
        if (labels.gt_classes == IGNORED).any():
            proposals = proposals[~in_doubt(proposals.proposal_boxes, labels)]
        if self.model.cfg.MODEL.ROI_HEADS.PROPOSAL_APPEND_GT:
            (proposals,) = add_ground_truth_to_proposals([targets_of(labels).gt_boxes], [proposals])
        rpn = self.model.proposal_generator
        return proposals, rpn_losses(rpn, list(levels.values()), labels) if self.live_rpn else {}

    def _prepare(self, view: View) -> Prepared:
        image, targets = render(view, self.model.cfg.INPUT.MAX_SIZE_TRAIN)
        targets = targets.to(self.compute.device)
        with self.compute.autocast():
            features = through(self.frozen_backbone, self.model.batch([image], self.compute))
            if not self.keeps_regions:
                return Prepared(targets, features)
            proposals, _ = self._propose(features, targets)
            proposals.vectors = through(
                self.frozen_head, self.model.pool(features, [proposals.proposal_boxes])
            )
        return Prepared(targets, proposals)

    def prepared(self, views: Iterable[View]) -> Generator[Prepared, None, None]:
        if not self.frozen_backbone:
            yield from prefetch(self._prepare, views)
            return
        for window in chunks(views, WINDOW):
            missing = [view for view in dict.fromkeys(window) if view not in self.cache]
            fresh = dict(zip(missing, list(infer(self._prepare, missing)), strict=True))
            for view, item in fresh.items():
                if view.recurs and item.bytes <= self.room:
                    self.cache[view] = item
                    self.room -= item.bytes
            yield from (fresh.get(view) or self.cache[view] for view in window)

    def regions(self, group: list[Prepared]) -> tuple[list[Instances], Tensor, dict[str, Tensor]]:
        """The sampled and labelled regions of some images, a vector for each, and the RPN's losses."""
        sampled, inputs, per_image = [], [], []
        for item in group:
            if self.keeps_regions:
                proposals = item.value
            else:
                features = through(self.live_backbone, item.value)
                proposals, losses = self._propose(features, item.targets)
                per_image.append(losses)
            (rois,) = self.model.roi_heads.label_and_sample_proposals([proposals], [targets_of(item.targets)])
            sampled.append(rois)
            inputs.append(
                rois.vectors if self.keeps_regions else self.model.pool(features, [rois.proposal_boxes])
            )
        names = per_image[0] if per_image else ()
        means = {name: torch.stack([each[name] for each in per_image]).mean() for name in names}
        return sampled, through(self.live_head, torch.cat(inputs)), means
