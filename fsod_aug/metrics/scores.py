"""Average precision for each class, and its means over all, novel and base classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fsod_aug.data.dataset import Boxes, Dataset
from fsod_aug.data.geometry import Array
from fsod_aug.metrics.coco import coco_precision
from fsod_aug.metrics.voc import voc_precision


def _percent(values: Array) -> float | None:
    known = values[~np.isnan(values)]
    return round(100 * float(known.mean()), 4) if known.size else None


def _summary(precision: Array, prefix: str = "") -> dict[str, float | None]:
    levels = {"AP": precision, "AP50": precision[0], "AP75": precision[5]}
    return {prefix + name: _percent(values) for name, values in levels.items()}


def score(truth: Dataset, found: Boxes, metric: str, novel: Sequence[str] = ()) -> dict[str, Any]:
    """Scores in percent. A class with no true box scores None and stays out of the means."""
    by_size = {}
    if metric == "coco":
        precision, *sizes = np.moveaxis(coco_precision(truth, found), -1, 0)
        by_size = dict(zip(("APs", "APm", "APl"), map(_percent, sizes), strict=True))
    else:
        precision = voc_precision(truth.boxes, found, len(truth.names))
    scores: dict[str, Any] = _summary(precision) | by_size
    if novel:
        is_novel = np.isin(truth.names, novel)
        scores |= _summary(precision[..., is_novel], "n") | _summary(precision[..., ~is_novel], "b")
    return scores | {"per_class": {name: _summary(precision[..., i]) for i, name in enumerate(truth.names)}}
