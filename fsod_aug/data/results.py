"""Detections as COCO results: a bare list, or a COCO-style file with ids of its own."""

import logging
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from fsod_aug.data import geometry
from fsod_aug.data.coco import RawAnnotation, RawCategory, RawId, RawImage, boxes_of, clean_id
from fsod_aug.data.dataset import Dataset, Id, stem_of
from fsod_aug.data.errors import UserError, listing
from fsod_aug.data.files import read_json, write_json

log = logging.getLogger(__name__)


class _Result(RawAnnotation, gc=False):
    file_name: str | None = None
    category_name: str | None = None


class _File(msgspec.Struct):
    annotations: list[_Result]
    images: list[RawImage] = []
    categories: list[RawCategory] = []


class _ImageIndex:
    """Finds an image by its file name, or else by a stem that only one image has."""

    def __init__(self, dataset: Dataset) -> None:
        stems = [picture.stem for picture in dataset.images]
        uses = Counter(stems)
        self.stems = {stem: index for index, stem in enumerate(stems) if uses[stem] == 1}
        self.names = {picture.file_name: index for index, picture in enumerate(dataset.images)}
        self.ids = {picture.id: index for index, picture in enumerate(dataset.images)}

    def by_name(self, name: str) -> int:
        return self.names.get(name.replace("\\", "/"), self.stems.get(stem_of(name), -1))

    def by_id(self, identifier: Id) -> int:
        return self.ids.get(identifier, self.stems.get(identifier, -1) if isinstance(identifier, str) else -1)


def read_results(path: Path, dataset: Dataset, *, subset: bool = False) -> Dataset:
    """`dataset` with the file's detections for boxes. With `subset`, the file may cover more images."""
    raw = read_json(path, list[_Result] | _File)
    file = _File(raw) if isinstance(raw, list) else raw
    index = _ImageIndex(dataset)
    own_images = {clean_id(image.id): image.file_name for image in file.images}
    own_classes = {clean_id(category.id): str(category.name).strip() for category in file.categories}
    label_by_id = {category.id: label for label, category in enumerate(dataset.categories)}
    label_by_name = {name: label for label, name in enumerate(dataset.names)}

    def image_of(identifier: RawId, name: str | None) -> int:
        if name := name or own_images.get(clean_id(identifier)):
            return index.by_name(name)
        found = -1 if own_images else index.by_id(clean_id(identifier))
        if found < 0 and (own_images or not subset):
            raise UserError(
                f"{path}: image_id {identifier!r} is not in the {'file' if own_images else 'dataset'}."
            )
        return found

    def label_of(identifier: RawId, name: str | None) -> int:
        if name := name or own_classes.get(clean_id(identifier)):
            if name not in label_by_name:
                strangers.append(name)
            return label_by_name.get(name, -1)
        if own_classes or clean_id(identifier) not in label_by_id:
            raise UserError(
                f"{path}: category_id {identifier!r} is not in the {'file' if own_classes else 'dataset'}."
            )
        return label_by_id[clean_id(identifier)]

    rows = file.annotations
    strangers: list[str] = []
    images = {key: image_of(*key) for key in dict.fromkeys((r.image_id, r.file_name) for r in rows)}
    labels = {key: label_of(*key) for key in dict.fromkeys((r.category_id, r.category_name) for r in rows)}
    boxes = boxes_of(
        path,
        rows,
        [images[row.image_id, row.file_name] for row in rows],
        [labels[row.category_id, row.category_name] for row in rows],
    )
    if not np.isfinite(boxes.score).all():
        raise UserError(f"{path}: detection {np.isfinite(boxes.score).argmin()} has no score.")
    matched = (boxes.image >= 0) & (boxes.label >= 0)
    if len(boxes) and not matched.any():
        raise UserError(f"{path}: no detection matches the dataset by both file name and class name.")
    if strangers:
        log.warning(f"{path}: left out detections of classes that the dataset lacks: {listing(strangers)}.")
    if not subset and (outside := int((boxes.image < 0).sum())):
        log.warning(f"{path}: left out {outside} detections on images that the dataset lacks.")
    return dataset.with_boxes(boxes[matched])


def write_results(path: Path, detections: Dataset) -> None:
    """Standard COCO results. The two names on each row let any numbering of the dataset read them."""
    boxes = detections.boxes
    columns = (boxes.image, boxes.label, geometry.xyxy_to_xywh(boxes.xyxy), boxes.score)
    rows = [
        {
            "image_id": detections.images[image].id,
            "category_id": detections.categories[label].id,
            "bbox": xywh,
            "score": score,
            "file_name": detections.images[image].file_name,
            "category_name": detections.names[label],
        }
        for image, label, xywh, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    write_json(path, rows)
