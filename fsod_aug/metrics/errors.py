"""Why detections are wrong, and which objects were missed."""

from collections import Counter

import numpy as np

from fsod_aug.data.dataset import Boxes, Dataset
from fsod_aug.data.geometry import Array
from fsod_aug.metrics.voc import best_match

RIGHT, IGNORED = "right", "on a difficult object"


def verdicts(truth: Dataset, found: Boxes) -> tuple[list[str], Array]:
    """A verdict for each detection at IoU 0.5, and for each true box the score that found it (or -inf)."""
    boxes, classes = truth.boxes, len(truth.names)
    own, own_iou = best_match(
        found.image * classes + found.label, found.xyxy, boxes.image * classes + boxes.label, boxes.xyxy
    )
    other, other_iou = best_match(found.image, found.xyxy, boxes.image, boxes.xyxy)
    found_at = np.full(len(boxes), -np.inf)
    result = [""] * len(found)
    for row in np.argsort(-found.score, kind="stable"):
        if own_iou[row] > 0.5 and (boxes.difficult[own[row]] or boxes.crowd[own[row]]):
            result[row] = IGNORED
        elif own_iou[row] > 0.5:
            result[row] = RIGHT if np.isinf(found_at[own[row]]) else "a duplicate"
            found_at[own[row]] = max(found_at[own[row]], found.score[row])
        elif other_iou[row] > 0.5:
            result[row] = f"taken from {truth.names[boxes.label[other[row]]]}"
        else:
            result[row] = "badly placed" if own_iou[row] > 0.1 else "background"
    return result, found_at


def confusions(truth: Dataset, found: Boxes, verdict: list[str], label: int) -> Counter[str]:
    """The verdicts on a class's N best detections, N being how many objects it has."""
    count = int(((truth.boxes.label == label) & ~truth.boxes.difficult & ~truth.boxes.crowd).sum())
    rows = [
        row
        for row in np.argsort(-found.score, kind="stable")
        if found.label[row] == label and verdict[row] != IGNORED
    ]
    return Counter(verdict[row] for row in rows[:count])
