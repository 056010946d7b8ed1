"""Crop-paste on the fly, inside your own Detectron2 trainer."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, detection_utils, transforms
from detectron2.structures import BoxMode

from fsod_aug.augment.compositing import Style, place
from fsod_aug.augment.instances import cut_out
from fsod_aug.data import images
from fsod_aug.data.coco import read_coco
from fsod_aug.data.errors import UserError


class CropPasteMapper(DatasetMapper):
    """Detectron2's training mapper for boxes, which first pastes one of a run's novel shots.

    An image that the run selected always gets an instance of the class that it was mistaken for,
    away from the false positive. Any other image gets a random instance with chance `probability`.
    `classes` are your dataset's `thing_classes`. Randomness comes from NumPy's global generator,
    which Detectron2 seeds in each worker.
    """

    def __init__(
        self,
        cfg: CfgNode,
        run: str | os.PathLike,
        classes: Sequence[str],
        probability: float = 0.25,
        style: Style = Style(),  # noqa: B008 - it is frozen
    ) -> None:
        super().__init__(cfg, is_train=True)
        if self.use_instance_mask or self.use_keypoint or self.image_format not in ("RGB", "BGR"):
            raise UserError("CropPasteMapper handles boxes on RGB or BGR images, without masks or keypoints.")
        shots = read_coco(Path(run, "shots.json"))
        if missing := [name for name in shots.info["novel"] if name not in classes]:
            raise UserError(f"classes lacks the run's novel classes {missing}.")
        self.classes, self.probability, self.style = list(classes), probability, style
        self.instances = {}
        for name in shots.info["novel"]:
            boxes = shots.boxes[shots.is_of([name])]
            self.instances[name] = [
                cut_out(images.load(shots.images[image]), xyxy)
                for image, xyxy in zip(boxes.image, boxes.xyxy, strict=True)
            ]
        selected = read_coco(path) if (path := Path(run, "selected.json")).is_file() else shots.take([])
        self.mistaken = {
            os.path.realpath(picture.path): (picture.note("class"), selected.boxes_of(index).xyxy)
            for index, picture in enumerate(selected.images)
            if picture.note("kind") != "instance"
        }

    def __call__(self, dataset_dict: dict[str, Any]) -> dict[str, Any]:
        rng = np.random.default_rng(np.random.randint(2**31))
        record = {key: value for key, value in dataset_dict.items() if key != "annotations"}
        size = (record["width"], record["height"]) if "width" in record else None
        image = images.read_image(Path(record["file_name"]), size)
        labelled = [a for a in dataset_dict.get("annotations", []) if not a.get("iscrowd")]
        xyxy = np.reshape(
            [BoxMode.convert(a["bbox"], a["bbox_mode"], BoxMode.XYXY_ABS) for a in labelled], (-1, 4)
        )
        labels = [annotation["category_id"] for annotation in labelled]
        name, false_xyxy = self.mistaken.get(os.path.realpath(record["file_name"]), (None, xyxy[:0]))
        if name or rng.random() < self.probability:
            name = name or list(self.instances)[rng.integers(len(self.instances))]
            instance = self.instances[name][rng.integers(len(self.instances[name]))]
            image, box = place(image, instance, np.vstack([xyxy, false_xyxy]), self.style, rng)
            xyxy, labels = np.vstack([xyxy, box]), [*labels, self.classes.index(name)]
        given = transforms.AugInput(np.array(image)[..., :: -1 if self.image_format == "BGR" else 1].copy())
        changes, shape = self.augmentations(given), given.image.shape[:2]
        annotations = [
            detection_utils.transform_instance_annotations(
                {"bbox": box.tolist(), "bbox_mode": BoxMode.XYXY_ABS, "category_id": label}, changes, shape
            )
            for box, label in zip(xyxy.astype(float), labels, strict=True)
        ]
        instances = detection_utils.filter_empty_instances(
            detection_utils.annotations_to_instances(annotations, shape)
        )
        return record | {
            "image": torch.from_numpy(given.image.transpose(2, 0, 1).copy()),
            "instances": instances,
        }
