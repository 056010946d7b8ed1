"""A small dataset of drawn things that CLIP can tell apart, for the demo and the tests."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fsod_aug.data import geometry
from fsod_aug.data.coco import write_coco
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered, seeded
from fsod_aug.data.geometry import Array

BASE, NOVEL = ["balloon", "fish", "house", "tree"], ["heart", "star"]
SIDE = 100  # things are drawn on a square of this size
Colour = tuple[int, ...]
Pen = ImageDraw.ImageDraw
INK = (40, 35, 35)


def _polygon(pen: Pen, x: Array, y: Array, colour: Colour) -> None:
    pen.polygon(list(zip(x.tolist(), y.tolist(), strict=True)), colour, INK, 2)


def _around(pen: Pen, radii: Array, colour: Colour) -> None:
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    _polygon(pen, 50 + radii * np.sin(angles), 50 - radii * np.cos(angles), colour)


def _balloon(pen: Pen, colour: Colour) -> None:
    pen.line([50, 62, 45, 75, 55, 87, 49, 99], INK, 2)
    pen.polygon([50, 58, 44, 68, 56, 68], colour)
    pen.ellipse([24, 0, 76, 62], colour, INK, 2)
    pen.ellipse([35, 10, 44, 24], "white")


def _fish(pen: Pen, colour: Colour) -> None:
    pen.polygon([68, 50, 99, 28, 92, 50, 99, 72], colour, INK, 2)
    pen.polygon([28, 32, 48, 16, 58, 34], colour, INK, 2)
    pen.ellipse([0, 28, 76, 72], colour, INK, 2)
    pen.ellipse([12, 41, 22, 51], "white", INK, 3)
    pen.arc([10, 32, 34, 68], -60, 60, INK, 2)


def _house(pen: Pen, colour: Colour) -> None:
    pen.rectangle([12, 42, 88, 99], (235, 220, 190), INK, 2)
    pen.polygon([0, 44, 50, 2, 99, 44], colour, INK, 2)
    pen.rectangle([24, 62, 44, 99], (120, 70, 40), INK, 2)
    pen.rectangle([56, 58, 78, 80], (150, 205, 240), INK, 2)


def _tree(pen: Pen, colour: Colour) -> None:
    pen.rectangle([43, 76, 57, 99], (110, 70, 35))
    for top, half in ((38, 40), (19, 32), (0, 23)):
        pen.polygon(
            [50, top, 50 - half, top + 42, 50 + half, top + 42], (25, 105 + colour[1] // 5, 45), INK, 2
        )


def _heart(pen: Pen, colour: Colour) -> None:
    t = np.linspace(0, 2 * np.pi, 60)
    y = 13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t)
    _polygon(pen, 50 + 48 * np.sin(t) ** 3, 42 - 3.1 * y, colour)


THINGS: dict[str, Callable[[Pen, Colour], None]] = {
    "balloon": _balloon,
    "fish": _fish,
    "house": _house,
    "tree": _tree,
    "heart": _heart,
    "star": lambda pen, colour: _around(pen, np.tile([49, 20], 5), colour),
}


def _sprite(name: str | None, size: int, rng: np.random.Generator) -> Image.Image:
    """With no name, a shapeless piece of litter: what a detector's false positives are made of."""
    image = Image.new("RGBA", (SIDE, SIDE))
    colour = tuple(
        rng.permutation([rng.integers(190, 256), rng.integers(30, 220), rng.integers(20, 90)]).tolist()
    )
    if name:
        THINGS[name](ImageDraw.Draw(image), colour)
    else:
        _around(ImageDraw.Draw(image), rng.uniform(25, 49, rng.integers(4, 7)), colour)
    image = image.rotate(rng.uniform(-15, 15), Image.Resampling.BICUBIC, expand=True)
    image = image.crop(image.getbbox())
    return image.resize(
        [round(side * size / max(image.size)) for side in image.size], Image.Resampling.LANCZOS
    )


def _ground(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    patches = rng.integers(150, 230, (3, 4, 1)) + rng.integers(-22, 22, (3, 4, 3))
    return Image.fromarray(patches.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def scene(
    names: Sequence[str | None], size: tuple[int, int], rng: np.random.Generator
) -> tuple[Image.Image, list[Array]]:
    """The things side by side on a mottled ground, and the box of each."""
    image = _ground(size, rng)
    boxes: list[Array] = []
    for name in names:
        sprite = _sprite(
            name, int(min(size) * rng.uniform(0.24, 0.45) * (1.8 if len(names) == 1 else 1)), rng
        )
        corners = rng.integers(0, np.subtract(size, sprite.size), (50, 2))
        places = np.hstack([corners, corners + sprite.size])
        boxes.append(places[geometry.pairwise_iou(places, np.reshape(boxes, (-1, 4))).sum(axis=1).argmin()])
        image.paste(sprite, tuple(boxes[-1][:2].tolist()), sprite)
    return image, boxes


def _split(folder: Path, split: str, count: int, novel_share: float, size: tuple[int, int]) -> None:
    classes, items = sorted(BASE + NOVEL), []
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number in range(1, count + 1):
        rng = seeded(0, "toy", split, number)
        names = [BASE[number % len(BASE)], str(rng.choice(NOVEL if rng.random() < novel_share else BASE))]
        image, boxes = scene([*names, None], size, rng)
        picture = Picture(number, str(folder.absolute()), f"images/{split}-{number:03d}.jpg", *size)
        image.save(picture.path, quality=92)
        items.append((picture, Boxes.of(0, [classes.index(name) for name in names], boxes[:2])))
    write_coco(folder / f"{split}.json", Dataset.from_images(items, numbered(classes)))


def draw_dataset(
    folder: Path, train: int = 240, test: int = 80, pictures: int = 12, size: tuple[int, int] = (256, 192)
) -> None:
    """train.json, test.json, and pictures/CLASS/ in place of a generator's."""
    _split(folder, "train", train, max(0.15, 16 / train), size)
    _split(folder, "test", test, 0.9, size)
    for name in NOVEL:
        (folder / "pictures" / name).mkdir(parents=True, exist_ok=True)
        for number in range(pictures):
            image, _ = scene([name], (192, 192), seeded(0, "toy", name, number))
            image.save(folder / "pictures" / name / f"{number:02d}.jpg", quality=92)
