"""Text-to-image through diffusers."""

from collections.abc import Sequence
from typing import Protocol

import torch
from PIL import Image

from fsod_aug.data.classes import spoken
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.hub import fetching

PREFIXES = {  # the second paper's Table 1
    "none": ("",),
    "a": ("a",),
    "one": ("one",),
    "a5": ("a", "a photo of", "a photo of a", "a picture of", "a picture of a"),
    "one5": ("one", "a photo of one", "a picture of one", "one photo of", "one picture of"),
    "real": ("real", "a real", "one real", "a photo of a real", "a photo of one real"),
    "adj": tuple(f"a photo of a {word}" for word in ("good", "large", "nice", "cool", "clean")),
}


def prompt(prefixes: str, name: str, number: int) -> str:
    """The set's prefixes take turns."""
    return f"{PREFIXES[prefixes][number % len(PREFIXES[prefixes])]} {spoken(name)}".strip()


class TextToImage(Protocol):
    def __call__(self, prompts: Sequence[str], seeds: Sequence[int]) -> list[Image.Image | None]:
        """None for a picture that came back blank."""


class Diffusion:
    def __init__(self, model: str, steps: int, guidance: float, size: int, compute: Compute) -> None:
        from diffusers import AutoPipelineForText2Image

        with fetching(model, "generator.model"):
            self.pipeline = AutoPipelineForText2Image.from_pretrained(
                model, torch_dtype=compute.dtype, use_safetensors=True
            )
        self.pipeline.to(compute.device).set_progress_bar_config(disable=True)
        self.options = {
            "num_inference_steps": steps,
            "guidance_scale": guidance,
            "height": size,
            "width": size,
        }

    def __call__(self, prompts: Sequence[str], seeds: Sequence[int]) -> list[Image.Image | None]:
        # A CPU generator for each picture gives the same noise on any device and in any batch.
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        pictures = self.pipeline(prompt=list(prompts), generator=generators, **self.options).images
        # The safety checker returns a flagged picture as all black.
        return [picture if picture.getbbox() else None for picture in pictures]
