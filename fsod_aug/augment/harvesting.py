"""Finding the novel objects that lie unlabelled in base images."""

import numpy as np

from fsod_aug.augment.fusion import REGION_FLOOR, Regions, beliefs, nested, suppress
from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes, Dataset, groups
from fsod_aug.data.geometry import Array

LABELLED = 0.6  # IoU with a known box at which a region is that object
DOUBT = 0.15  # belief above which a region is not learnt as background
ANY_SCENE = 0.03  # the belief that any image is given, since a small object does not show in the whole
SEARCHED, SEARCHED_A_CLASS = 0.3, 100  # at least this share of the images, and this many for each class
CLOSE = 0.3  # IoU of two finds that are one object
PLENTY = 0.8  # the share of a class's second opinions that, once believed, shows that more objects remain


def worth_a_search(scenes: Array, text_trust: Array) -> Array:
    """Which images are among the likeliest for some class. All are, unless CLIP knows every class."""
    if (text_trust < 0.5).any():
        return np.ones(len(scenes), dtype=bool)
    best_rank = np.argsort(np.argsort(-scenes, axis=0, kind="stable"), axis=0).min(axis=1)
    return (best_rank < SEARCHED_A_CLASS) | (
        np.argsort(np.argsort(best_rank, kind="stable")) < SEARCHED * len(scenes)
    )


def unexplained(places: Regions, known: Dataset, scenes: Array, per_class: int) -> tuple[Regions, Boxes]:
    """The regions that no label accounts for: each class's most promising by support and scene, and the rest."""
    free = [
        geometry.iou(known.boxes.xyxy[known.rows_of(image)], xyxy).max(initial=0) < LABELLED
        for image, xyxy in zip(places.boxes.image, places.boxes.xyxy, strict=True)
    ]
    places = places[np.array(free, dtype=bool)]
    promise = places.support * (scenes[places.boxes.image] + ANY_SCENE)
    is_asked = np.isin(np.arange(len(promise)), np.argsort(-promise, axis=0, kind="stable")[:per_class])
    return places[is_asked], places.boxes[~is_asked]


def overflow(unasked: Boxes, found: Boxes, novel: Array, belief_needed: float, asked: int) -> Boxes:
    """Detections past the budget of a class that nearly filled it with believed objects. They are no background."""
    believed = np.bincount(found.label[beliefs(found) >= belief_needed], minlength=len(novel))
    return unasked[np.isin(unasked.label, novel[believed >= PLENTY * asked]) & (unasked.score > REGION_FLOOR)]


def sort_out(found: Boxes, strength: Array, belief_needed: float, per_class: int) -> tuple[Boxes, Boxes]:
    """Fused detections as (confirmed, doubtful). A class with no trusted second opinion confirms none."""
    found = found[beliefs(found) > DOUBT]
    belief, confirmed = beliefs(found), np.zeros(len(found), dtype=bool)
    for rows in groups(found.image):
        best = rows[suppress(found.xyxy[rows], found.score[rows], CLOSE)]
        confirmed[best] = ~np.triu(nested(found.xyxy[best]), k=1).any(axis=0)
    confirmed &= (belief >= belief_needed) & (strength[found.label] > 0)
    for label in range(len(strength)):
        rows = np.flatnonzero(confirmed & (found.label == label))
        confirmed[rows[np.argsort(-found.score[rows], kind="stable")[per_class:]]] = False
    return found[confirmed], found[~confirmed]
