"""What each training step sees. It follows from the seed and the step alone, so runs resume exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from detectron2 import structures
from detectron2.config import CfgNode
from PIL import Image

from fsod_aug.data import geometry, images
from fsod_aug.data.dataset import Dataset, Picture, numbered, seeded
from fsod_aug.data.geometry import Array
from fsod_aug.detector.inference import resized

IGNORED = -1  # the label of a doubtful region


@dataclass(frozen=True, eq=False)
class Record:
    picture: Picture
    xyxy: Array
    label: Array


class View(NamedTuple):
    record: Record
    short_side: int
    flip: bool
    window: tuple[int, int, int, int] | None
    recurs: bool  # worth caching


def records_of(dataset: Dataset, classes: Sequence[str], merge: bool = True) -> list[Record]:
    """Crowds, and boxes of classes that the head lacks, are no targets.

    A crowd with a score is a model's doubt: training learns it neither as object nor as background.
    An image without a target counts only if it came unlabelled and a harvest has searched it.
    """
    data = dataset.with_categories(numbered(classes))
    boxes, doubts = data.boxes, data.where(data.boxes.crowd & ~np.isnan(data.boxes.score))
    records = []
    for image, picture in enumerate(data.images):
        rows, ignored = data.rows_of(image), doubts.boxes.xyxy[doubts.rows_of(image)]
        rows = rows[~boxes.crowd[rows]]
        for own in [rows] if merge else rows[:, None]:
            if len(own) or (picture.note("searched")):
                labels = np.append(boxes.label[own], np.full(len(ignored), IGNORED))
                records.append(Record(picture, np.vstack([boxes.xyxy[own], ignored]), labels))
    return records


def balanced(records: list[Record], labels: Sequence[int]) -> list[Record]:
    """The records that hold these classes, repeated until each class is about as frequent."""
    groups = [group for label in labels if (group := [record for record in records if label in record.label])]
    longest = max(map(len, groups))
    return [record for group in groups for record in group * round(longest / len(group))]


class Stream:
    """Endless shuffled epochs of randomly scaled and flipped records."""

    def __init__(
        self, records: list[Record], cfg: CfgNode, seed: int, name: str, *, crop: bool, recurs: bool
    ):
        self.records, self.seed, self.name, self.crop, self.recurs = records, seed, name, crop, recurs
        sides = np.atleast_1d(cfg.INPUT.MIN_SIZE_TRAIN)
        self.sides = (
            np.arange(sides[0], sides[-1] + 1) if cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING == "range" else sides
        )
        self.flips = cfg.INPUT.RANDOM_FLIP == "horizontal"
        self._epoch = (-1, np.empty(0, dtype=int))

    def __getitem__(self, position: int) -> View:
        epoch, place = divmod(position, len(self.records))
        if self._epoch[0] != epoch:
            self._epoch = (epoch, seeded(self.seed, self.name, epoch).permutation(len(self.records)))
        record = self.records[self._epoch[1][place]]
        rng = seeded(self.seed, self.name, "view", position)
        side, flip = int(rng.choice(self.sides)), self.flips and bool(rng.random() < 0.5)
        window = crop_window(record, rng) if self.crop and len(record.xyxy) else None
        return View(record, side, flip, window, self.recurs and not self.crop)


def crop_window(record: Record, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """FSCE's crop: each side keeps 90-100%, placed to hold the centre of a random box."""
    size = np.array(record.picture.size)
    kept = (size * rng.uniform(0.9, 1, 2) + 0.5).astype(int)
    centre = rng.choice(record.xyxy).reshape(2, 2).mean(axis=0).astype(int)
    x, y = rng.integers(np.maximum(centre - kept + 1, 0), np.minimum(centre, size - kept), endpoint=True)
    return int(x), int(y), int(x + kept[0]), int(y + kept[1])


def render(view: View, long_limit: int) -> tuple[Image.Image, structures.Instances]:
    image, xyxy = images.load(view.record.picture), view.record.xyxy
    if view.window:
        image = image.crop(view.window)
        xyxy = geometry.clip(xyxy - np.tile(view.window[:2], 2), image.size)
    height, width = resized(image.size, view.short_side, long_limit)
    xyxy = xyxy * np.tile(np.divide((width, height), image.size), 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    if view.flip:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        xyxy = xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
    keep = geometry.has_size(xyxy)
    boxes, labels = structures.Boxes(torch.from_numpy(xyxy[keep])), torch.from_numpy(view.record.label[keep])
    return image, structures.Instances((height, width), gt_boxes=boxes, gt_classes=labels)


def targets_of(labels: structures.Instances) -> structures.Instances:
    return labels[labels.gt_classes != IGNORED]


def in_doubt(boxes: structures.Boxes, labels: structures.Instances) -> torch.Tensor:
    """Which boxes lie on a doubtful region and on no labelled object."""
    overlapping, is_doubt = (
        structures.pairwise_iou(labels.gt_boxes, boxes) > 0.3,
        labels.gt_classes == IGNORED,
    )
    return overlapping[is_doubt].any(dim=0) & ~overlapping[~is_doubt].any(dim=0)
