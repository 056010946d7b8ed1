"""Boxes drawn on pictures."""

import colorsys
from collections.abc import Sequence

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from fsod_aug.data.dataset import Boxes


def colour(label: int) -> tuple[int, ...]:
    """Golden-angle hues stay apart for any number of classes."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.65, 1))


def draw_boxes(image: Image.Image, boxes: Boxes, names: Sequence[str]) -> Image.Image:
    """Draws on `image` itself, the most confident box on top."""
    pen, size = ImageDraw.Draw(image), max(11, round(max(image.size) / 40))
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)
    for row in np.argsort(boxes.score):
        x0, y0, x1, y1 = boxes.xyxy[row].tolist()
        label, score = boxes.label[row], boxes.score[row]
        text = " ".join(names[label].split()) + ("" if np.isnan(score) else f" {score:.2f}")
        pen.rectangle(
            [min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)],
            outline=colour(label),
            width=max(size // 6, 2),
        )
        width, height = pen.textlength(text, font) + 4, size + 3
        left, top = max(min(x0, image.width - width), 0), max(y0 - height, 0)
        pen.rectangle([left, top, left + width, top + height], colour(label))
        pen.text((left + 2, top), text, "black", font)
    return image
