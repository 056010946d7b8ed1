"""COCO's box metric, through hotcoco. The tests hold it to pycocotools."""

import hotcoco
import numpy as np

from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes, Dataset, id_order
from fsod_aug.data.geometry import Array


def coco_precision(truth: Dataset, found: Boxes) -> Array:
    """Precision by (IoU threshold, recall, class, object size); NaN where there is nothing to find."""
    # Equal scores are ranked by image id, so the stand-in ids keep the order of the real ones.
    by_id = sorted(range(len(truth.images)), key=lambda index: id_order(truth.images[index].id))
    image_id = np.argsort(by_id) + 1
    labels = hotcoco.COCO.from_arrays(
        [
            {"id": int(n), "width": p.width, "height": p.height}
            for n, p in zip(image_id, truth.images, strict=True)
        ],
        [{"id": label + 1, "name": name} for label, name in enumerate(truth.names)],
        image_id[truth.boxes.image],
        truth.boxes.label + 1,
        geometry.xyxy_to_xywh(truth.boxes.xyxy),
        area=truth.boxes.area,
        iscrowd=truth.boxes.crowd,
    )
    rows = np.column_stack(
        [image_id[found.image], geometry.xyxy_to_xywh(found.xyxy), found.score, found.label + 1]
    )
    evaluation = hotcoco.COCOeval(labels, labels.load_res(rows), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    precision = np.asarray((evaluation.eval or {})["precision"])[..., -1]  # at 100 detections an image
    return np.where(precision < 0, np.nan, precision)
