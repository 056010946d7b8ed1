"""Fusing the detector's scores with second opinions, region by region."""

from dataclasses import dataclass

import numpy as np

from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes, Dataset, groups
from fsod_aug.data.geometry import Array

FLOOR = 0.005  # the weakest detection that counts as support
REGION_FLOOR = 0.05  # the weakest that is worth a second opinion at test time
TELLING_SCENE = 0.3  # the belief in a whole image at which its weaker and its base detections get one too
SCENE_FLOOR, BASE_WEIGHT = (
    0.01,
    0.15,
)  # there, a base detection counts as a novel one of this share of its score
REGIONS = 10  # an image
SAME_REGION, SAME_OBJECT = 0.6, 0.5  # IoU
FROM_ANY_CLASS, FROM_NOVEL_CLASSES = 0.15, 0.3
DETECTOR_POWER, BELIEF_POWER = 0.4, 0.6
FRAGMENT_INSIDE, FRAGMENT_FACTOR = 0.8, 0.5
LOWEST_SCORE = 0.02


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


def regions(found: Dataset, novel: Array, floor: float, scenes: Array) -> Regions:
    """Novel detections above `floor`, merged across classes. `novel` are the novel classes' labels.

    Each class gets some support from the others' detections, so that a second opinion can relabel them.
    `scenes` is the belief in each novel class for each whole image.
    """
    is_novel = np.isin(found.boxes.label, novel)
    weight = found.boxes.score * np.where(is_novel, 1, BASE_WEIGHT)
    is_telling = (scenes > TELLING_SCENE).any(axis=1)[found.boxes.image]
    is_start = (is_novel & (weight > floor)) | (is_telling & (weight > SCENE_FLOOR))
    parts, supports = [], [np.zeros((0, len(novel)))]
    for image in np.unique(found.boxes.image[is_start]).tolist():
        rows = found.rows_of(image)
        boxes, starts = found.boxes[rows], rows[is_start[rows]]
        kept = found.boxes[starts[suppress(found.boxes.xyxy[starts], weight[starts], SAME_REGION)[:REGIONS]]]
        near = (geometry.pairwise_iou(kept.xyxy, boxes.xyxy) > SAME_REGION) * boxes.score
        own = (near[:, :, None] * (boxes.label[:, None] == novel)).max(axis=1)
        parts.append(kept)
        supports.append(
            own + (FROM_NOVEL_CLASSES * own.sum(axis=1) + FROM_ANY_CLASS * near.max(axis=1))[:, None]
        )
    return Regions(Boxes.join(parts), np.concatenate(supports) / (1 + FROM_NOVEL_CLASSES + FROM_ANY_CLASS))


def nested(xyxy: Array) -> Array:
    """The pairs of boxes of which one lies almost wholly in the other."""
    areas = geometry.area(xyxy)
    return geometry.intersection(xyxy[:, None], xyxy) > FRAGMENT_INSIDE * np.minimum(areas[:, None], areas)


def fuse(places: Regions, belief: Array, strength: Array) -> Boxes:
    """Detections labelled by position among the novel classes; their notes hold the belief and the support."""
    scores = places.support.clip(max=1) ** DETECTOR_POWER * belief ** (BELIEF_POWER * strength)
    for rows in groups(places.boxes.image):
        own = scores[rows]
        has_better = (nested(places.boxes.xyxy[rows])[:, :, None] & (own[None] > own[:, None])).any(axis=1)
        scores[rows] = own * np.where(has_better, FRAGMENT_FACTOR, 1)
    row, labels = np.nonzero(scores > LOWEST_SCORE)
    facts = np.column_stack([belief[row, labels], places.support[row, labels].clip(max=1)]).round(4)
    notes = [{"belief": believed, "support": supported} for believed, supported in facts.tolist()]
    return places.boxes[row].but(label=labels, score=scores[row, labels], notes=notes)


def beliefs(found: Boxes) -> Array:
    return np.array([note["belief"] for note in found.notes])


def supports(found: Boxes) -> Array:
    return np.array([note["support"] for note in found.notes])


def distinct(found: Boxes) -> Boxes:
    """Non-maximum suppression within each image and class."""
    same = groups(found.image * (found.label.max(initial=0) + 1) + found.label)
    return found[
        [rows[k] for rows in same for k in suppress(found.xyxy[rows], found.score[rows], SAME_OBJECT)]
    ]
