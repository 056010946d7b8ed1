"""The Python API: the subcommands as functions, and a predictor.

Keys are those of the command line. Write dotted ones in a mapping, or nest them:

    api.run(out="runs/mine", data={"train": "train.json", "novel": ["kiwi"]})
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from PIL import Image

from fsod_aug.commands import execute, open_job, user_errors
from fsod_aug.compose import overrides_of
from fsod_aug.data import images
from fsod_aug.data.dataset import Dataset, Picture
from fsod_aug.data.errors import UserError
from fsod_aug.data.geometry import Array

__all__ = [
    *("Detections", "Predictor", "UserError", "check", "evaluate", "export", "generate", "harvest", "mine"),
    *("paste", "predict", "report", "run", "select", "split", "table", "train"),
]

Keys = Mapping[str, Any]
Photo = str | os.PathLike | Image.Image | np.ndarray
Result = TypeVar("Result")


@dataclass(frozen=True)
class Stage(Generic[Result]):
    command: str

    def __call__(self, keys: Keys | None = None, /, **more: Any) -> Result:
        result: Result = execute(self.command, [*overrides_of(keys or {}), *overrides_of(more)])
        return result


run: Stage[dict[str, Any] | None] = Stage("run")  # the metrics, if there is test data
check: Stage[None] = Stage("check")
split: Stage[None] = Stage("split")
train: Stage[None] = Stage("train")
mine: Stage[None] = Stage("mine")
generate: Stage[None] = Stage("generate")
harvest: Stage[None] = Stage("harvest")
select: Stage[None] = Stage("select")
paste: Stage[None] = Stage("paste")
evaluate: Stage[dict[str, Any]] = Stage("eval")
report: Stage[os.PathLike] = Stage("report")
predict: Stage[Dataset] = Stage("predict")
export: Stage[os.PathLike] = Stage("export")
table: Stage[str] = Stage("table")


@dataclass(frozen=True)
class Detections:
    """One picture's detections, the most confident first. Boxes are in pixels of the upright picture."""

    xyxy: Array
    scores: Array
    names: list[str]


def _opened(photo: Photo) -> tuple[tuple[int, int], Callable[[], Image.Image]]:
    if isinstance(photo, str | os.PathLike):
        return images.image_size(Path(photo)), partial(images.read_image, Path(photo))
    if isinstance(photo, np.ndarray) and (photo.dtype != np.uint8 or photo.shape[2:] not in ((), (3,), (4,))):
        raise UserError(
            f"An array should be uint8 RGB of the shape (height, width, 3), not {photo.dtype} {photo.shape}."
        )
    image = images.upright_rgb(Image.fromarray(photo) if isinstance(photo, np.ndarray) else photo)
    return image.size, lambda: image


class Predictor:
    """A finished run's detector, or a bare one given by `detector` keys, rescored as in `eval`."""

    def __init__(
        self, out: str | os.PathLike | None = None, keys: Keys | None = None, /, **more: Any
    ) -> None:
        with user_errors():
            from fsod_aug.stages.detections import Pipeline

            overrides = [*overrides_of(keys or {}), *overrides_of(more)]
            self._pipeline = Pipeline(open_job("predict", overrides, os.fspath(out) if out else None))
        self.classes: list[str] = self._pipeline.detector.classes

    def batch(self, photos: Sequence[Photo]) -> list[Detections]:
        """Paths, PIL images or RGB arrays. Faster than one at a time."""
        opened = [_opened(photo) for photo in photos]
        pictures = [Picture(index, "", "", *size) for index, (size, _) in enumerate(opened)]
        found = self._pipeline(pictures, lambda picture: opened[int(picture.id)][1]())
        ranked = (
            boxes[np.argsort(-boxes.score, kind="stable")]
            for boxes in map(found.boxes_of, range(len(photos)))
        )
        return [
            Detections(boxes.xyxy, boxes.score, [found.names[label] for label in boxes.label])
            for boxes in ranked
        ]

    def __call__(self, photo: Photo) -> Detections:
        return self.batch([photo])[0]
