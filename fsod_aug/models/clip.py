"""CLIP, through open_clip."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Protocol

import numpy as np
import open_clip
import torch
from PIL import Image

from fsod_aug.data import images
from fsod_aug.data.classes import spoken
from fsod_aug.data.dataset import Boxes, Picture
from fsod_aug.data.geometry import Array
from fsod_aug.models.crops import BATCH, CropEncoder, Loader, encode_boxes, normalised, square_crop
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.hub import cached, fetching


class ImageText(CropEncoder, Protocol):
    """Unit-length features of crops and of sentences, in one space."""

    logit_scale: float

    def encode_texts(self, texts: Sequence[str]) -> Array: ...


def prompts(names: Sequence[str]) -> list[str]:
    """Both papers' template."""
    return [f"a {spoken(name)}" for name in names]


def local_weights(model: str, pretrained: str) -> str | None:
    repository = open_clip.get_pretrained_cfg(model, pretrained).get("hf_hub", "").strip("/")
    return cached(repository, "open_clip_model.safetensors") if repository else None


class Clip:
    def __init__(self, model: str, pretrained: str, compute: Compute) -> None:
        with fetching(f"CLIP ({model}, {pretrained})", "clip.pretrained"):
            facts = open_clip.get_pretrained_cfg(model, pretrained)
            # OpenAI's weights in the plain architecture load without complaint and are wrong.
            self.network = open_clip.create_model(
                model,
                local_weights(model, pretrained) or pretrained,
                force_quick_gelu=facts.get("quick_gelu", False),
            )
            self.tokenizer = open_clip.get_tokenizer(model)
        self.network.to(compute.device).eval().requires_grad_(False)
        self.network.visual.to(compute.dtype)
        self.preprocessing = self.network.visual.preprocess_cfg | facts
        self.side = int(np.max(self.network.visual.image_size))
        self.logit_scale = float(self.network.logit_scale.exp())
        self.compute = compute
        self._texts: dict[tuple[str, ...], Array] = {}

    @torch.no_grad()
    def encode_texts(self, texts: Sequence[str]) -> Array:
        if (key := tuple(texts)) not in self._texts:
            tokens = self.tokenizer(list(texts)).to(self.compute.device)
            parts = [self.network.encode_text(part, normalize=True) for part in tokens.split(64)]
            self._texts[key] = torch.cat(parts).cpu().numpy()
        return self._texts[key]

    def _encode(self, crops: list[Image.Image]) -> torch.Tensor:
        batch = normalised(crops, self.preprocessing["mean"], self.preprocessing["std"], self.compute)
        return self.network.visual(batch)

    def encode_boxes(
        self, pictures: Sequence[Picture], boxes: Boxes, margin: float = 0.0, load: Loader = images.load
    ) -> Array:
        if not len(boxes):
            return np.zeros((0, self.encode_texts([""]).shape[1]), dtype=np.float32)
        cut = partial(square_crop, side=self.side, margin=margin)
        return encode_boxes(
            self._encode, cut, pictures, boxes, BATCH.get(self.compute.device.type, 16), "CLIP", load
        )


@cache
def load_clip(model: str, pretrained: str, compute: Compute) -> Clip:
    return Clip(model, pretrained, compute)
