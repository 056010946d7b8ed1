"""Mending boxes with DINOv2's patches. A detector that has seen few boxes finds parts of objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes
from fsod_aug.data.geometry import Array

RIDGE, ROUNDS, LEVEL = 3.0, 3, 0.55  # a lower level inflates boxes, and harvesting compounds that
CELLS = 4  # of the mask, to a patch's side
PULL, NEAR = 0.4, 0.2  # how far a box moves towards its outline, if their IoU is at least NEAR
USELESS, USEFUL = 0.25, 0.45  # mean IoU of outlines with held-out boxes, for no trust and for full
UNCHECKED_TRUST = 0.5


def _covered(grid: Array, shares_xyxy: Array) -> Array:
    """The patches whose centre lies in a box. A box smaller than a patch gets the one under it."""
    inside = np.zeros(grid.shape[:2], dtype=bool)
    for box in shares_xyxy * np.tile(grid.shape[1::-1], 2):
        x0, y0, x1, y1 = geometry.pixel_box(box.round(), (grid.shape[1], grid.shape[0]))
        inside[y0:y1, x0:x1] = True
    return inside.ravel()


def _discriminant(rows: Array, inside: Array, outside: Array, whitening: Array) -> Array:
    """Weights and a bias that give about 1 on the object and 0 elsewhere. Each round drops the boxes' background."""
    background, own = outside @ rows / max(outside.sum(), 1), rows[inside]
    kept = np.ones(len(own), dtype=bool)
    for _ in range(ROUNDS):
        difference = own[kept].mean(axis=0) - background
        weights = whitening @ difference
        weights /= max(weights @ difference, 1e-9)
        on_object = (own - background) @ weights > 0.5
        kept = on_object if on_object.any() else kept
    return np.append(weights, -weights @ background)


def outline_boxes(grid: Array, discriminant: Array, shares_xyxy: Array) -> Array:
    """For each box, the box of the class's mask that it lies on; zeros where there is none."""
    size = (grid.shape[1] * CELLS, grid.shape[0] * CELLS)
    mask = cv2.resize((grid @ discriminant[:-1] + discriminant[-1]).astype(np.float32), size) > LEVEL
    count, pieces, facts, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    result = np.zeros((len(shares_xyxy), 4))
    for row, box in enumerate(shares_xyxy * np.tile(size, 2)):
        x0, y0, x1, y1 = geometry.pixel_box(box, size)
        cells = np.bincount(pieces[y0:y1, x0:x1].ravel(), minlength=count)[1:]
        if cells.any():  # the largest piece, and others that lie mostly inside: something may stand in front
            own = geometry.xywh_to_xyxy(facts[1:][(cells == cells.max()) | (cells > 0.3 * facts[1:, 4]), :4])
            result[row] = [*own[:, :2].min(axis=0), *own[:, 2:].max(axis=0)]
    return result / np.tile(size, 2)


@dataclass(frozen=True)
class Outlines:
    discriminants: Array
    outline_trust: Array

    def around(self, grid: Array, labels: Array, shares_xyxy: Array) -> Array:
        result = np.zeros((len(labels), 4))
        for label in np.unique(labels):
            result[labels == label] = outline_boxes(
                grid, self.discriminants[label], shares_xyxy[labels == label]
            )
        return result

    def mend(self, found: Boxes, outline_xyxy: Array) -> Boxes:
        """Move each box towards its outline, and lower its score by how much they differ."""
        trust, agreement = self.outline_trust[found.label], geometry.iou(found.xyxy, outline_xyxy)
        pull = (PULL * trust * (agreement > NEAR))[:, None]
        factor = ((0.1 + agreement) / 1.1) ** (0.5 * trust)
        return found.but(
            xyxy=(found.xyxy + pull * (outline_xyxy - found.xyxy)).round(3),
            score=(found.score * factor).round(6),
        )


def fit_outlines(grids: Sequence[Array], boxes: Boxes, classes: int) -> Outlines:
    """`boxes` are in shares of their image. Trust comes from fitting on half of a class's images at a time.

    It falls to 0 where objects of a class touch, since their masks then merge.
    """
    rows = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids]).astype(np.float32)
    image = np.repeat(np.arange(len(grids)), [grid[..., 0].size for grid in grids])
    width = rows.shape[1]
    whitening = np.linalg.inv(
        np.cov(rows.T, dtype=np.float32) + RIDGE / width * np.eye(width, dtype=np.float32)
    )
    discriminants, agreement = [], np.full(classes, np.nan)
    for label in range(classes):
        own = boxes[boxes.label == label]
        inside = np.concatenate(
            [_covered(grid, own.xyxy[own.image == index]) for index, grid in enumerate(grids)]
        )
        discriminants.append(_discriminant(rows, inside, ~inside, whitening))
        holders, ious = np.unique(own.image), []
        for held in (holders[::2], holders[1::2]) if len(holders) > 1 else ():
            seen = ~np.isin(image, held)
            partial = _discriminant(rows, inside & seen, ~inside & seen, whitening)
            for xyxy, index in ((own.xyxy[own.image == index], index) for index in held):
                ious += geometry.iou(outline_boxes(grids[index], partial, xyxy), xyxy).tolist()
        agreement[label] = np.mean(ious) if ious else np.nan
    trust = ((agreement - USELESS) / (USEFUL - USELESS)).clip(0, 1)
    prior = UNCHECKED_TRUST if np.isnan(trust).all() else np.nanmean(trust)
    return Outlines(np.array(discriminants), np.where(np.isnan(trust), prior, trust))
