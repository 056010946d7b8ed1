"""The VOC07 metric, as Detectron2's evaluator computes it, with every box matched once."""

import numpy as np

from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes
from fsod_aug.data.geometry import Array

IOUS = np.arange(50, 100, 5) / 100
RECALLS = np.arange(0, 1.1, 0.1)  # these very floats: 0.3, 0.6 and 0.7 are slightly high


def best_match(found_key: Array, found_xyxy: Array, true_key: Array, true_xyxy: Array) -> tuple[Array, Array]:
    """For each found box, the true box of the same key that it overlaps most (or -1), and their IoU."""
    order = np.argsort(true_key, kind="stable")
    first, end = (np.searchsorted(true_key[order], found_key, side) for side in ("left", "right"))
    match, best = np.full(len(found_key), -1), np.zeros(len(found_key))
    rows, offset = np.flatnonzero(first < end), 0
    while len(rows):  # the offset-th true box of every key at once
        candidate = order[first[rows] + offset]
        overlap = geometry.iou(found_xyxy[rows], true_xyxy[candidate])
        better = overlap > best[rows]
        match[rows[better]], best[rows[better]] = candidate[better], overlap[better]
        offset += 1
        rows = rows[first[rows] + offset < end[rows]]
    return match, best


def precision_at(recalls: Array, hit: Array, positives: int) -> Array:
    """The best precision at or beyond each recall, for ranked hits and misses."""
    hits = np.cumsum(hit)
    envelope = np.maximum.accumulate((hits / np.arange(1, len(hit) + 1))[::-1])[::-1]
    return np.append(envelope, 0)[np.searchsorted(hits / positives, recalls)]


def _as_printed(values: Array, decimals: int) -> Array:
    """Detectron2 passes detections through text, and NumPy rounds near a half differently from printing."""
    rounded = values.round(decimals)
    halves = np.abs(values * 10**decimals % 1 - 0.5) < 1e-6
    rounded[halves] = [round(value, decimals) for value in values[halves].tolist()]
    return rounded


def voc_precision(truth: Boxes, found: Boxes, classes: int, recalls: Array = RECALLS) -> Array:
    """Precision by (IoU threshold, recall, class); NaN for a class with nothing to find.

    VOC's inclusive corners and its "+ 1" in each width cancel against our corners, which count from 0.
    """
    from_one = np.array([1, 1, 0, 0])
    xyxy, scores = _as_printed(found.xyxy + from_one, 1) - from_one, _as_printed(found.score, 3)
    match, overlap = best_match(
        found.image * classes + found.label,
        xyxy,
        truth.image * classes + truth.label,
        truth.xyxy,
    )
    ignored = truth.difficult | truth.crowd
    on_ignored = np.append(ignored, False)[match]
    precision = np.full((len(IOUS), len(recalls), classes), np.nan)
    for label, positives in enumerate(np.bincount(truth.label[~ignored], minlength=classes).tolist()):
        if not positives:
            continue
        rows = np.flatnonzero(found.label == label)
        rows = rows[np.argsort(-scores[rows])]  # unstable, as Detectron2's is
        for level, threshold in enumerate(IOUS):
            close = overlap[rows] > threshold
            counted = ~(close & on_ignored[rows])
            claims = np.flatnonzero(close & counted)
            hit = np.zeros(len(rows), dtype=bool)
            hit[claims[np.unique(match[rows[claims]], return_index=True)[1]]] = True
            precision[level, :, label] = precision_at(recalls, hit[counted], positives)
    return precision
