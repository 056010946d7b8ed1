"""DINOv2, through timm: features of patches and of crops."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from fsod_aug.data import images
from fsod_aug.data.dataset import Boxes, Picture
from fsod_aug.data.geometry import Array
from fsod_aug.models.crops import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Loader,
    encode_boxes,
    normalised,
    pixels_of,
    resized,
    square_crop,
)
from fsod_aug.models.transformer import Layer, Layers, scaled
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.hub import timm_model

MODEL = "vit_small_patch14_dinov2.lvd142m"
PATCH = 14
CROP_SIDE = 9 * PATCH


def _layer(block: Any, dtype: torch.dtype) -> Layer:
    attention, mlp = block.attn, block.mlp
    weights = [
        scaled(attention.qkv),
        scaled(attention.proj, block.ls1.gamma),
        scaled(mlp.fc1),
        scaled(mlp.fc2, block.ls2.gamma),
    ]
    return Layer((block.norm1, block.norm2), weights, attention.num_heads, "gelu", dtype)


class Dino:
    def __init__(self, compute: Compute) -> None:
        network = timm_model(MODEL, "HF_HOME", dynamic_img_size=True).requires_grad_(False).to(compute.device)
        network.blocks = Layers([_layer(block, compute.dtype) for block in network.blocks], first_only=False)
        self.network, self.compute = network.to(compute.dtype), compute

    def _tokens(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network.forward_features(
            normalised(pixels, IMAGENET_MEAN, IMAGENET_STD, self.compute.dtype)
        ).float()

    @torch.no_grad()
    def patches(self, image: Image.Image, count: int = 900) -> tuple[Array, Array]:
        """Unit-length features of the whole image, and of a (rows, columns) grid of about `count` patches."""
        scale = (count / (image.width * image.height)) ** 0.5
        columns, rows = (max(round(side * scale), 2) for side in image.size)
        tokens = self._tokens(resized(pixels_of(image, self.compute), rows * PATCH, columns * PATCH))[0]
        features = torch.nn.functional.normalize(tokens, dim=1).cpu().numpy()
        return features[0], features[1:].reshape(rows, columns, -1)

    def encode_boxes(
        self, pictures: Sequence[Picture], boxes: Boxes, margin: float = 0.0, load: Loader = images.load
    ) -> Array:
        if not len(boxes):
            return np.zeros((0, self.network.num_features), dtype=np.float32)
        cut = partial(square_crop, side=CROP_SIDE, margin=margin)
        return encode_boxes(
            lambda crops: self._tokens(crops)[:, 0], cut, pictures, boxes, self.compute, "DINOv2", load
        )


@cache
def load_dino(compute: Compute) -> Dino:
    return Dino(compute)
