"""A stock Faster R-CNN, opened into steps so that the frozen ones can be cached."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import ROIAlign
from detectron2.modeling import FPN, GeneralizedRCNN
from detectron2.modeling.poolers import assign_boxes_to_levels
from detectron2.structures import Boxes, ImageList, Instances
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from fsod_aug.detector import layers
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.roi_align import roi_align

Features = dict[str, Tensor]
Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Parts:
    """What a model has beyond stock Detectron2. Tensor names are those of the methods' own code."""

    cosine: bool = False  # TFA, FSCE
    encoder: bool = False  # FSCE
    affine: bool = False  # DeFRCN, MFDC
    twin: bool = False  # MFDC: a layer of its own before the classifier, and one before the regressor

    @classmethod
    def of(cls, tensor_names: Iterable[str]) -> "Parts":
        names = set(tensor_names)
        return cls(
            cosine="roi_heads.box_predictor.cls_score.bias" not in names,
            encoder="roi_heads.encoder.head.0.weight" in names,
            affine="affine_rpn.weight" in names,
            twin="roi_heads.fc_s.weight" in names,
        )


@dataclass(frozen=True)
class Prediction:
    class_features: Tensor
    box_features: Tensor
    logits: Tensor
    deltas: Tensor


class FewShotRCNN(GeneralizedRCNN):
    cfg: CfgNode
    classes: list[str]
    parts: Parts
    dropout = 0.0
    bin_step = 1

    @classmethod
    def build(cls, cfg: CfgNode, classes: Sequence[str], parts: Parts) -> "FewShotRCNN":
        cfg = cfg.clone()
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(classes)
        model = cls(cfg)
        model.cfg, model.classes, model.parts = cfg, list(classes), parts
        heads, predictor = model.roi_heads, model.roi_heads.box_predictor
        width = predictor.cls_score.in_features
        if parts.cosine:
            predictor.cls_score = layers.CosineClassifier(predictor.cls_score.weight)
        if parts.encoder:
            heads.encoder = layers.Projection(width)
        if parts.twin:
            heads.fc_s, heads.fc_l = layers.xavier_linear(width, width), layers.xavier_linear(width, width)
        if parts.affine:
            shapes = model.backbone.output_shape()
            model.affine_rpn = layers.DecoupledAffine(shapes[cfg.MODEL.RPN.IN_FEATURES[0]].channels)
            model.affine_rcnn = layers.DecoupledAffine(shapes[cfg.MODEL.ROI_HEADS.IN_FEATURES[0]].channels)
        if hasattr(heads, "res5") and cfg.MODEL.RESNETS.STRIDE_IN_1X1:
            # res5 opens with 1x1 convolutions of stride 2, so three quarters of the bins are never read.
            model.bin_step = 2
            heads.res5[0].conv1.stride = heads.res5[0].shortcut.stride = (1, 1)
        layers.accelerate(model)
        model.proposal_generator.rpn_head.register_forward_hook(_in_fp32)
        return model

    def padded(self, size: Size) -> Size:
        unit = max(self.backbone.size_divisibility, 1)
        return -(-size[0] // unit) * unit, -(-size[1] // unit) * unit

    def batch(self, images: Sequence[Image.Image], compute: Compute) -> Tensor:
        """Normalised and channels-last. The images must pad to one size."""
        height, width = self.padded((images[0].height, images[0].width))
        batch = torch.zeros(len(images), height, width, 3, dtype=compute.dtype, device=compute.device)
        for slot, image in zip(batch, images, strict=True):
            raw = bytearray(image.tobytes("raw", self.input_format))
            pixels = compute.upload(torch.frombuffer(raw, dtype=torch.uint8)).view(image.height, -1)
            mean, std = (value.flatten().repeat(image.width) for value in (self.pixel_mean, self.pixel_std))
            slot.view(height, -1)[: image.height, : 3 * image.width] = (pixels - mean).div_(std)
        return batch.permute(0, 3, 1, 2)

    def backbone_steps(self) -> list[nn.Module]:
        """The backbone as the ResNet, then the feature pyramid if there is one."""
        if not isinstance(self.backbone, FPN):
            return [self.backbone]
        pyramid = copy.copy(self.backbone)
        pyramid._modules = self.backbone._modules | {"bottom_up": nn.Identity()}
        return [self.backbone.bottom_up, pyramid]

    def rpn_inputs(self, features: Features) -> Features:
        names = self.proposal_generator.in_features
        return {
            name: self.affine_rpn(features[name]) if self.parts.affine else features[name] for name in names
        }

    @torch.no_grad()
    def propose(self, rpn_inputs: Features, sizes: list[Size]) -> list[Instances]:
        return self.proposal_generator(ImageList(torch.empty(0), sizes), rpn_inputs)[0]

    def pool(self, features: Features, boxes: list[Boxes]) -> Tensor:
        heads = self.roi_heads
        pooler = heads.pooler if hasattr(heads, "res5") else heads.box_pooler
        levels = [features[name] for name in heads.in_features]
        first = pooler.level_poolers[0]
        if levels[0].is_cuda or not (isinstance(first, ROIAlign) and first.aligned):
            return pooler([maps.float() for maps in levels], boxes)[..., :: self.bin_step, :: self.bin_step]
        xyxy = torch.cat([each.tensor for each in boxes])
        image = torch.from_numpy(np.repeat(np.arange(len(boxes)), [len(each) for each in boxes]))
        level = assign_boxes_to_levels(
            boxes, pooler.min_level, pooler.max_level, pooler.canonical_box_size, pooler.canonical_level
        )
        scales = [each.spatial_scale for each in pooler.level_poolers]
        return roi_align(
            levels, scales, xyxy, image, level, pooler.output_size[0], first.sampling_ratio, self.bin_step
        )

    def head_steps(self) -> list[nn.Module]:
        """From pooled regions to one vector each.

        DeFRCN's affine layer acts here and not before pooling. Both are linear, so the result is the
        same, and a frozen backbone then needs no gradient through the pooling.
        """
        heads = self.roi_heads
        steps = [heads.res5, layers.SpatialMean()] if hasattr(heads, "res5") else list(heads.box_head)
        steps = [step for step in steps if not isinstance(step, nn.Flatten)]
        return [self.affine_rcnn, *steps] if self.parts.affine else steps

    def classify(self, class_features: Tensor) -> Tensor:
        with torch.autocast(class_features.device.type, enabled=False):
            kept = F.dropout(class_features.float(), self.dropout, self.training)
            return self.roi_heads.box_predictor.cls_score(kept)

    def predict(self, vectors: Tensor) -> Prediction:
        heads = self.roi_heads
        for_class = for_box = vectors.flatten(1)
        if self.parts.twin:
            for_class, for_box = heads.fc_s(for_class).relu(), heads.fc_l(for_box).relu()
        with torch.autocast(vectors.device.type, enabled=False):
            deltas = heads.box_predictor.bbox_pred(for_box.float())
        return Prediction(for_class, for_box, self.classify(for_class), deltas)


def through(steps: Iterable[nn.Module], x: Any) -> Any:
    for step in steps:
        x = step(x)
    return x


def _in_fp32(_module: nn.Module, _inputs: Any, outputs: tuple[list[Tensor], ...]) -> tuple[list[Tensor], ...]:
    return tuple([maps.float() for maps in levels] for levels in outputs)
