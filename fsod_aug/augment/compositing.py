"""Ways to combine a novel instance with base images: crop-paste, and its rivals in Table 5."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fsod_aug.augment.instances import augmented
from fsod_aug.augment.placement import candidate_boxes, least_overlap, scaled_size
from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes
from fsod_aug.data.geometry import Array

VISIBLE = 0.25  # a box that cutmix leaves less of is no longer a label


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    boxes: Boxes


@dataclass(frozen=True)
class Style:
    """How an instance is pasted; the defaults are the first paper's."""

    ratio: Sequence[float] = (0.2, 0.5)
    ratio_of: str = "crop"
    candidates: int = 1000
    augment: str = "none"


def place(
    image: Image.Image, instance: Image.Image, occupied_xyxy: Array, style: Style, rng: np.random.Generator
) -> tuple[Image.Image, Array]:
    """A copy of `image` with the RGBA instance where it covers least, and the instance's box."""
    instance = augmented(instance, style.augment, rng)
    size = scaled_size(instance.size, image.size, rng.uniform(style.ratio[0], style.ratio[1]), style.ratio_of)
    candidates = candidate_boxes(size, image.size, style.candidates, rng)
    xyxy = candidates[least_overlap(candidates, occupied_xyxy)]
    instance, result = instance.resize(size, Image.Resampling.BILINEAR), image.copy()
    result.paste(instance, (int(xyxy[0]), int(xyxy[1])), instance)
    return result, xyxy


def crop_paste(
    background: Scene,
    false_xyxy: Array,
    instance: Image.Image,
    label: int,
    style: Style,
    rng: np.random.Generator,
) -> Scene:
    """The background keeps its labels, and its false positives stay background."""
    occupied = np.vstack([background.boxes.xyxy, false_xyxy])
    image, xyxy = place(background.image, instance, occupied, style, rng)
    return Scene(image, Boxes.join([background.boxes, Boxes.of(0, label, xyxy, notes={"pasted": True})]))


def _fitted(scene: Scene, xyxy: Sequence[int]) -> Scene:
    """The scene stretched to a box's size, with its labels moved there."""
    size = (xyxy[2] - xyxy[0], xyxy[3] - xyxy[1])
    corners = scene.boxes.xyxy * np.tile(np.divide(size, scene.image.size), 2) + np.tile(xyxy[:2], 2)
    return Scene(scene.image.resize(size, Image.Resampling.BILINEAR), scene.boxes.but(xyxy=corners.round(2)))


def mosaic(scenes: Sequence[Scene], rng: np.random.Generator) -> Scene:
    """Four scenes around a random centre, at the size of the first."""
    width, height = scenes[0].image.size
    x, y = np.ceil(rng.uniform(0.35, 0.65, 2) * (width, height)).astype(int).tolist()
    cells = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    canvas, boxes = Image.new("RGB", (width, height)), []
    for index, cell in zip(rng.permutation(4), cells, strict=True):
        tile = _fitted(scenes[index], cell)
        canvas.paste(tile.image, cell[:2])
        boxes.append(tile.boxes)
    return Scene(canvas, Boxes.join(boxes))


def cutmix(background: Scene, novel: Scene, rng: np.random.Generator) -> Scene:
    """A random rectangle of the novel image replaces the same rectangle of the background."""
    size = np.array(background.image.size)
    novel = _fitted(novel, (0, 0, *background.image.size))
    centre, half = rng.random(2) * size, size * np.sqrt(rng.random()) / 2
    box = geometry.pixel_box(np.concatenate([centre - half, centre + half]), background.image.size)
    image, patch = background.image.copy(), np.array(box, dtype=float)
    image.paste(novel.image.crop(box), box[:2])

    def share_in_patch(boxes: Boxes) -> Array:
        return geometry.intersection(boxes.xyxy, patch) / geometry.area(boxes.xyxy)

    moved = novel.boxes[share_in_patch(novel.boxes) >= VISIBLE]
    moved = moved.but(xyxy=moved.xyxy.clip(np.tile(patch[:2], 2), np.tile(patch[2:], 2)))
    return Scene(
        image, Boxes.join([background.boxes[share_in_patch(background.boxes) <= 1 - VISIBLE], moved])
    )
