"""report.html: one file, with its pictures inside."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from fsod_aug.data import geometry, images
from fsod_aug.data.dataset import Boxes, Picture
from fsod_aug.report.console import figure
from fsod_aug.report.drawing import draw_boxes

TILE = 320


@dataclass(frozen=True)
class Tile:
    """One picture of a gallery. With `zoom`, only the surroundings of its first box."""

    picture: Picture
    boxes: Boxes
    names: list[str]
    caption: str
    zoom: bool = False

    def jpeg(self) -> bytes:
        image, xyxy = images.load(self.picture), self.boxes.xyxy
        if self.zoom and len(xyxy):
            reach = max((xyxy[0, 2:] - xyxy[0, :2]).max() * 0.5, 40)
            window = geometry.pixel_box(xyxy[0] + np.array([-reach, -reach, reach, reach]), image.size)
            image, xyxy = image.crop(window), xyxy - np.tile(window[:2], 2)
        scale = TILE / max(image.size)
        image = image.resize(
            (max(round(image.width * scale), 1), max(round(image.height * scale), 1)), reducing_gap=2
        )
        buffer = io.BytesIO()
        draw_boxes(image, self.boxes.but(xyxy=xyxy * scale), self.names).save(buffer, "JPEG", quality=80)
        return buffer.getvalue()


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def render(**content: Any) -> str:
    loader = jinja2.PackageLoader("fsod_aug.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"figure": figure, "data_url": data_url}
    return environment.get_template("report.html").render(**content)
