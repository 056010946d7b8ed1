"""Splitting a model at its first trained layer, and remembering what the frozen side computed."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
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
from fsod_aug.runtime.draws import Draws

GROUPS = {
    "resnet": ("backbone.bottom_up.", "backbone.stem.", "backbone.res"),
    "res4": ("backbone.bottom_up.res4.", "backbone.res4."),
    "res5": ("backbone.bottom_up.res5.",),  # a C4 model's is its head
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
        self._admitting = threading.Lock()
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

    def _propose(self, levels: Features, labels: Instances) -> Instances:
        (proposals,) = self.model.propose(levels, [labels.image_size])
        if (labels.gt_classes == IGNORED).any():
            proposals = proposals[~in_doubt(proposals.proposal_boxes, labels)]
        if self.model.cfg.MODEL.ROI_HEADS.PROPOSAL_APPEND_GT:
            (proposals,) = add_ground_truth_to_proposals([targets_of(labels).gt_boxes], [proposals])
        return proposals

    @torch.no_grad()
    def _prepare(self, view: View) -> Prepared:
        image, targets = render(view, self.model.cfg.INPUT.MAX_SIZE_TRAIN)
        targets = targets.to(self.compute.device)
        with self.compute.autocast():
            features = through(self.frozen_backbone, self.model.batch([image], self.compute))
            if not self.keeps_regions:
                return Prepared(targets, features)
            proposals = self._propose(self.model.rpn_inputs(features), targets)
            proposals.vectors = through(
                self.frozen_head, self.model.pool(features, [proposals.proposal_boxes])
            )
        return Prepared(targets, proposals)

    def _prepare_and_keep(self, view: View) -> Prepared:
        item = self.cache.get(view) or self._prepare(view)
        with self._admitting:
            if self.frozen_backbone and view.recurs and view not in self.cache and item.bytes <= self.room:
                self.cache[view] = item
                self.room -= item.bytes
        return item

    def order(self, view: View, workers: Executor) -> Callable[[], Prepared]:
        """Start preparing a view. Calling the result waits for it."""
        if item := self.cache.get(view):
            return lambda: item
        return workers.submit(self._prepare_and_keep, view).result

    def regions(
        self, group: list[Prepared], draws: Draws
    ) -> tuple[list[Instances], Tensor, dict[str, Tensor]]:
        """The sampled and labelled regions of some images, a vector for each, and the RPN's losses."""
        model, sampled, inputs, per_image = self.model, [], [], []
        for item in group:
            if self.keeps_regions:
                proposals = item.value
            else:
                features = through(self.live_backbone, item.value)
                levels = model.rpn_inputs(features)
                proposals = self._propose(levels, item.targets)
            with draws:
                if self.live_rpn:
                    per_image.append(
                        rpn_losses(model.proposal_generator, list(levels.values()), item.targets)
                    )
                (rois,) = model.roi_heads.label_and_sample_proposals([proposals], [targets_of(item.targets)])
            sampled.append(rois)
            inputs.append(rois.vectors if self.keeps_regions else model.pool(features, [rois.proposal_boxes]))
        names = per_image[0] if per_image else ()
        means = {name: torch.stack([each[name] for each in per_image]).mean() for name in names}
        return sampled, through(self.live_head, torch.cat(inputs)), means
