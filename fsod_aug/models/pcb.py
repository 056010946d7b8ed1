"""The ImageNet network behind DeFRCN's prototypical calibration block."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timm.models.resnet import Bottleneck, ResNet
from torch import nn

from fsod_aug.data import images
from fsod_aug.data.dataset import Boxes, Picture, groups
from fsod_aug.data.geometry import Array
from fsod_aug.models.crops import IMAGENET_MEAN, IMAGENET_STD, Loader, normalised, pixels_of
from fsod_aug.runtime import kernels
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.hub import timm_model
from fsod_aug.runtime.progress import progress
from fsod_aug.runtime.roi_align import roi_align
from fsod_aug.runtime.tensors import read_tensors
from fsod_aug.runtime.threads import infer

LONGEST_SIDE = 1333  # VOC and COCO images stay at their own size, as published


def fold_batch_norms(network: nn.Module) -> None:
    for parent in network.modules():
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


class _FusedBottleneck(nn.Module):
    """A plain bottleneck whose norms are folded."""

    def __init__(self, block: Bottleneck) -> None:
        super().__init__()
        convs = [
            kernels.FrozenConvolution(part, (part.weight, part.bias))
            for part in block.modules()
            if isinstance(part, nn.Conv2d)
        ]
        self.convs, self.shortcut = convs[:3], None if block.downsample is None else convs[3]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return kernels.residual(x, self.convs, self.shortcut)


class _StemPool(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return kernels.stem_pool(x)


def fuse_blocks(network: nn.Module) -> None:
    """Blocks with anything more than convolutions and ReLUs stay as timm has them."""
    if type(network) is ResNet and (type(network.act1), type(network.maxpool)) == (nn.ReLU, nn.MaxPool2d):
        network.maxpool = _StemPool()
    plain = (Bottleneck, nn.Sequential, nn.Conv2d, nn.ReLU, nn.Identity)
    for stage in network.children():
        for name, block in list(stage.named_children()):
            if type(block) is Bottleneck and all(type(part) in plain for part in block.modules()):
                setattr(stage, name, _FusedBottleneck(block))


class RegionClassifier:
    """ImageNet logits for boxes, pooled from one pass over each image."""

    def __init__(self, name: str, weights: Path | None, compute: Compute) -> None:
        state = read_tensors(weights)[0] if weights else None
        self.network = timm_model(name, "method.pcb.weights", state).requires_grad_(False)
        fold_batch_norms(self.network)
        self.classifier = self.network.get_classifier().to(compute.device)
        self.network.reset_classifier(0)
        self.network.to(compute.device, compute.dtype, memory_format=torch.channels_last)
        fuse_blocks(self.network)
        self.compute = compute

    def _logits(self, image: Image.Image, xyxy: Array) -> Array:
        if (shrink := LONGEST_SIDE / max(image.size)) < 1:
            size = (max(round(image.width * shrink), 1), max(round(image.height * shrink), 1))
            image, xyxy = image.resize(size, Image.Resampling.BILINEAR), xyxy * shrink
        maps = self.network.forward_features(
            normalised(pixels_of(image, self.compute), IMAGENET_MEAN, IMAGENET_STD, self.compute.dtype)
        ).float()
        corners = torch.from_numpy(xyxy).to(maps)
        zeros = corners.new_zeros(len(corners), dtype=torch.long)
        pooled = roi_align([maps], [1 / 32], corners, zeros, zeros, bins=1, samples=0)
        return self.classifier(pooled.flatten(1)).cpu().numpy()

    def encode_boxes(self, pictures: Sequence[Picture], boxes: Boxes, load: Loader = images.load) -> Array:
        """Only images that have a box are read."""
        order = np.argsort(boxes.image, kind="stable")
        jobs = groups(boxes.image)
        results = infer(
            lambda rows: self._logits(load(pictures[boxes.image[rows[0]]]), boxes.xyxy[rows]), jobs
        )
        nothing = np.zeros((0, self.classifier.out_features), dtype=np.float32)
        return np.concatenate([nothing, *progress(results, "PCB", len(jobs), unit="image")])[
            np.argsort(order)
        ]
