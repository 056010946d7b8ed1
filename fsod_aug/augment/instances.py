"""Cutting an instance out, and the first paper's five augmentations of it (Table 6)."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from fsod_aug.data import geometry
from fsod_aug.data.geometry import Array

Rng = np.random.Generator
ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color, ImageEnhance.Sharpness)


def cut_out(image: Image.Image, xyxy: Array, mask: Image.Image | None = None) -> Image.Image:
    """An RGBA instance: opaque, or as opaque as the mask."""
    box = geometry.pixel_box(xyxy, image.size)
    instance = image.crop(box)
    instance.putalpha(mask.convert("L").crop(box) if mask else 255)
    return instance


def _recoloured(instance: Image.Image, change: Callable[[Image.Image], Image.Image]) -> Image.Image:
    changed = change(instance.convert("RGB"))
    changed.putalpha(instance.getchannel("A"))
    return changed


def random_crop(instance: Image.Image, rng: Rng) -> Image.Image:
    kept = np.ceil(np.multiply(instance.size, rng.uniform(0.7, 1, 2))).astype(int)
    x, y = rng.integers(0, instance.size - kept, endpoint=True)
    return instance.crop((x, y, x + kept[0], y + kept[1]))


def jitter(instance: Image.Image, rng: Rng) -> Image.Image:
    for enhancer in ENHANCERS[:3]:
        instance = _enhanced(instance, enhancer, rng.uniform(0.6, 1.4))
    return instance


def _enhanced(instance: Image.Image, enhancer: type, factor: float) -> Image.Image:
    return _recoloured(instance, lambda image: enhancer(image).enhance(factor))


def flip(instance: Image.Image, rng: Rng) -> Image.Image:
    return ImageOps.mirror(instance) if rng.random() < 0.5 else instance


def rotate(instance: Image.Image, rng: Rng) -> Image.Image:
    return instance.rotate(rng.uniform(-30, 30), Image.Resampling.BILINEAR, expand=True)


def trivial(instance: Image.Image, rng: Rng) -> Image.Image:
    """TrivialAugment: one of its 14 operations, at a uniformly drawn strength."""
    strength = rng.uniform(-1, 1)
    shear, (dx, dy) = 0.3 * strength, 0.3 * strength * np.array(instance.size)
    affines = [(1, shear, 0, 0, 1, 0), (1, 0, 0, shear, 1, 0), (1, 0, dx, 0, 1, 0), (1, 0, 0, 0, 1, dy)]
    colours: list[Callable[[Image.Image], Image.Image]] = [
        lambda image: image,
        ImageOps.autocontrast,
        ImageOps.equalize,
        lambda image: ImageOps.posterize(image, 8 - round(4 * abs(strength))),
        lambda image: ImageOps.solarize(image, round(256 * (1 - abs(strength)))),
    ]
    operation = int(rng.integers(14))
    if operation < 4:
        return instance.transform(
            instance.size, Image.Transform.AFFINE, affines[operation], Image.Resampling.BILINEAR
        )
    if operation < 8:
        return _enhanced(instance, ENHANCERS[operation - 4], 1 + 0.9 * strength)
    return rotate(instance, rng) if operation == 8 else _recoloured(instance, colours[operation - 9])


AUGMENTATIONS = {"crop": random_crop, "jitter": jitter, "flip": flip, "rotate": rotate, "trivial": trivial}


def augmented(instance: Image.Image, name: str, rng: Rng) -> Image.Image:
    """Trimmed to what is visible, so that the box stays tight."""
    changed = AUGMENTATIONS[name](instance, rng) if name != "none" else instance
    return changed.crop(changed.getbbox())
