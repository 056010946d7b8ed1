"""CLIP, through open_clip."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import open_clip
import torch
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer

from fsod_aug.data import images
from fsod_aug.data.classes import spoken
from fsod_aug.data.dataset import Boxes, Picture
from fsod_aug.data.geometry import Array
from fsod_aug.models.crops import CropEncoder, Loader, encode_boxes, normalised, square_crop
from fsod_aug.models.transformer import Layer, Layers, scaled
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.hub import cached, fetching
from fsod_aug.runtime.kernels import Activation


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


def _layer(block: ResidualAttentionBlock, dtype: torch.dtype) -> Layer:
    """QuickGELU is x·sigmoid(1.702x), which is a swish between two factors."""
    mlp, attention = block.mlp, block.attn
    factor = 1.702 if isinstance(mlp.gelu, QuickGELU) else 1.0
    weights = [
        (attention.in_proj_weight, attention.in_proj_bias),
        scaled(attention.out_proj),
        scaled(mlp.c_fc, factor),
        (mlp.c_proj.weight / factor, mlp.c_proj.bias),
    ]
    activation: Activation = "gelu" if factor == 1 else "swish"
    return Layer((block.ln_1, block.ln_2), weights, attention.num_heads, activation, dtype)


def _is_plain(visual: Any) -> bool:
    """Whether an image tower is built as OpenAI's transformers are. The others run as open_clip has them."""
    return (
        type(visual) is VisionTransformer
        and (visual.pool_type, visual.attn_pool) == ("tok", None)
        and all(
            type(block) is ResidualAttentionBlock
            and type(block.ls_1) is torch.nn.Identity
            and (isinstance(block.mlp.gelu, QuickGELU) or block.mlp.gelu.approximate == "none")
            for block in visual.transformer.resblocks
        )
    )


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
        if _is_plain(visual := self.network.visual):
            layers = [_layer(block, compute.dtype) for block in visual.transformer.resblocks]
            visual.transformer = Layers(layers, first_only=True)
        visual.to(compute.dtype)
        self.preprocessing = self.network.visual.preprocess_cfg | facts
        self.side = int(np.max(self.network.visual.image_size))
        self.logit_scale = float(self.network.logit_scale.exp())
        self.compute = compute
        self._texts: dict[tuple[str, ...], Array] = {}

    @torch.no_grad()
    def encode_texts(self, texts: Sequence[str]) -> Array:
        if (key := tuple(texts)) not in self._texts:
            tokens = self.tokenizer(list(texts)).to(self.compute.device)
            self._texts[key] = (
                torch.cat([self._encode_tokens(part) for part in tokens.split(64)]).cpu().numpy()
            )
        return self._texts[key]

    def _encode_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        """Under a causal mask, the padding after a sentence's end cannot change it."""
        network = self.network
        if getattr(network, "attn_mask", None) is None or network.text_pool_type != "argmax":
            return network.encode_text(tokens, normalize=True)
        end = int(tokens.argmax(dim=1).max()) + 1
        short = {
            "positional_embedding": network.positional_embedding[:end],
            "attn_mask": network.attn_mask[:end, :end],
        }
        return torch.func.functional_call(network, short, (None, tokens[:, :end]))[1]

    def _encode(self, crops: torch.Tensor) -> torch.Tensor:
        batch = normalised(crops, self.preprocessing["mean"], self.preprocessing["std"], self.compute.dtype)
        return self.network.visual(batch)

    def encode_boxes(
        self, pictures: Sequence[Picture], boxes: Boxes, margin: float = 0.0, load: Loader = images.load
    ) -> Array:
        if not len(boxes):
            return np.zeros((0, self.encode_texts([""]).shape[1]), dtype=np.float32)
        cut = partial(square_crop, side=self.side, margin=margin)
        return encode_boxes(self._encode, cut, pictures, boxes, self.compute, "CLIP", load)


@cache
def load_clip(model: str, pretrained: str, compute: Compute) -> Clip:
    return Clip(model, pretrained, compute)
