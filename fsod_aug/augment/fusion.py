"""Fusing the detector's scores with second opinions, region by region."""

from dataclasses import dataclass

import numpy as np

from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes, Dataset
from fsod_aug.data.geometry import Array

FLOOR = 0.005  # the weakest detection that may become a region
REGIONS = 8  # an image
SAME_REGION, SAME_OBJECT = 0.6, 0.5  # IoU
BASE_PRIORITY = 0.05  # a base detection may be a novel object mistaken, but seldom is
FROM_ANY_CLASS, FROM_NOVEL_CLASSES = 0.03, 0.3
DETECTOR_POWER, BELIEF_POWER = 0.4, 0.6
FRAGMENT_INSIDE, FRAGMENT_FACTOR = 0.8, 0.5


def suppress(xyxy: Array, scores: Array, max_iou: float) -> list[int]:
    """Greedy non-maximum suppression: the rows kept, best first."""
    overlapping = geometry.pairwise_iou(xyxy, xyxy) > max_iou
    alive, kept = np.ones(len(scores), dtype=bool), []
    for row in np.argsort(-scores, kind="stable").tolist():
        if alive[row]:
            kept.append(row)
            alive &= ~overlapping[row]
    return kept


@dataclass(frozen=True)
class Regions:
    """Places worth a second opinion, with the detector's support for each novel class there."""

    boxes: Boxes
    support: Array

    def __getitem__(self, rows: Array) -> "Regions":
        return Regions(self.boxes[rows], self.support[rows])


def regions(found: Dataset, novel: Array) -> Regions:
    """Detections of any class, merged across classes. `novel` are the labels of the novel classes."""
    parts, supports = [], [np.zeros((0, len(novel)))]
    for image in np.unique(found.boxes.image).tolist():
        boxes = found.boxes_of(image)
        priority = boxes.score * np.where(np.isin(boxes.label, novel), 1, BASE_PRIORITY)
        boxes, priority = boxes[priority > FLOOR], priority[priority > FLOOR]
        kept = boxes[suppress(boxes.xyxy, priority, SAME_REGION)[:REGIONS]]
        near = (geometry.pairwise_iou(kept.xyxy, boxes.xyxy) > SAME_REGION) * boxes.score
        own = (near[:, :, None] * (boxes.label[:, None] == novel)).max(axis=1, initial=0)
        shared = FROM_NOVEL_CLASSES * own.sum(axis=1) + FROM_ANY_CLASS * near.max(axis=1, initial=0)
        parts.append(kept)
        supports.append(np.column_stack([own, shared]) @ np.vstack([np.eye(len(novel)), np.ones(len(novel))]))
    return Regions(Boxes.join(parts), np.concatenate(supports))


def fuse(places: Regions, belief: Array, strength: Array) -> Boxes:
    """Detections labelled by position among the novel classes; their notes hold the belief."""
    support = places.support / (1 + FROM_NOVEL_CLASSES + FROM_ANY_CLASS)
    scores = support.clip(max=1) ** DETECTOR_POWER * belief ** (BELIEF_POWER * strength)
    chosen = []
    for rows in np.split(np.arange(len(scores)), np.flatnonzero(np.diff(places.boxes.image)) + 1):
        xyxy = places.boxes.xyxy[rows]
        areas = geometry.area(xyxy)
        nested = geometry.intersection(xyxy[:, None], xyxy) > FRAGMENT_INSIDE * np.minimum(
            areas[:, None], areas
        )
        own = scores[rows]
        own = own * np.where(
            (nested[:, :, None] & (own[None] > own[:, None])).any(axis=1), FRAGMENT_FACTOR, 1
        )
        for label in np.flatnonzero((own > FLOOR).any(axis=0)).tolist():
            kept = suppress(xyxy, own[:, label], SAME_OBJECT)
            chosen += [(rows[k], label, own[k, label]) for k in kept if own[k, label] > FLOOR]
    table = np.array(chosen).reshape(-1, 3)
    row, labels = table[:, :2].astype(int).T
    notes = [{"belief": value} for value in belief[row, labels].round(4).tolist()]
    return places.boxes[row].but(label=labels, score=table[:, 2].round(6), notes=notes)
