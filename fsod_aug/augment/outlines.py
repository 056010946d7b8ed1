"""Mending boxes with DINOv2's patches. A detector that has seen few boxes finds parts of objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes
from fsod_aug.data.geometry import Array

RIDGE, ROUNDS, LEVEL = 3.0, 3, 0.65  # a lower level inflates boxes, and harvesting compounds that
CELLS = 4  # of the mask, to a patch's side
PULL, NEAR = 0.8, 0.2  # how far an unsupported box moves towards its outline, if their IoU is at least NEAR
USELESS, USEFUL = 0.3, 0.5  # mean IoU of outlines with held-out boxes, for no trust and for full
UNCHECKED_TRUST = 0.75
FLOOR = 0.1  # of each of the two factors on a score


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


def _adapted(rows: Array, heat: Array, inside: Array) -> Array:
    """A class's map, fitted to one object: a few shots cannot show every ground that it may stand on."""
    low, high = np.quantile(heat, 0.25), np.quantile(heat[inside], 0.85)
    heat = (heat - low) / max(high - low, 0.2)
    own, ground = inside & (heat > 0.5), heat < 0.5
    if own.sum() < 2 or ground.sum() < 5:
        return heat
    centre = rows[ground].mean(axis=0)
    towards = rows[own].mean(axis=0) - centre
    return (heat + (rows @ towards - centre @ towards) / max(towards @ towards, 1e-9)) / 2


def _box_of_mask(heat: Array, shares_xyxy: Array) -> Array:
    size = (heat.shape[1] * CELLS, heat.shape[0] * CELLS)
    mask = cv2.resize(heat.astype(np.float32), size) > LEVEL
    count, pieces, facts, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    x0, y0, x1, y1 = geometry.pixel_box(shares_xyxy * np.tile(size, 2), size)
    cells = np.bincount(pieces[y0:y1, x0:x1].astype(int).ravel(), minlength=count)[1:]
    if not cells.any():
        return np.zeros(4)
    # The largest piece, and others that lie mostly inside: something may stand in front.
    own = geometry.xywh_to_xyxy(facts[1:][(cells == cells.max()) | (cells > 0.3 * facts[1:, 4]), :4])
    return np.concatenate([own[:, :2].min(axis=0), own[:, 2:].max(axis=0)]) / np.tile(size, 2)


def outline(grid: Array, discriminant: Array, shares_xyxy: Array) -> tuple[Array, float]:
    """The box of the mask that a box lies on (zeros if none), and how much its patches look like the class."""
    rows, inside = grid.reshape(-1, grid.shape[2]), _covered(grid, shares_xyxy[None])
    heat = rows @ discriminant[:-1].astype(rows.dtype) + discriminant[-1]
    adapted = _adapted(rows, heat, inside).reshape(grid.shape[:2])
    return _box_of_mask(adapted, shares_xyxy), float(np.quantile(heat[inside], 0.8))


@dataclass(frozen=True)
class Outlines:
    discriminants: Array
    outline_trust: Array

    def around(self, grid: Array, found: Boxes) -> tuple[Array, Array]:
        """`outline` for each of an image's boxes, which are in shares of it."""
        pairs = [
            outline(grid, self.discriminants[n], xyxy)
            for n, xyxy in zip(found.label, found.xyxy, strict=True)
        ]
        return np.array([xyxy for xyxy, _ in pairs]), np.array([likeness for _, likeness in pairs])

    def mend(self, found: Boxes, support: Array, outline_xyxy: Array, likeness: Array) -> Boxes:
        """Move each box towards its outline, and lower its score by how much they differ.

        A box that the detector is sure of hardly moves: an outline cannot part two objects that touch.
        """
        trust, agreement = self.outline_trust[found.label], geometry.iou(found.xyxy, outline_xyxy)
        pull = (PULL * trust * (1 - support) ** 3 * (agreement > NEAR))[:, None]
        factor = ((FLOOR + agreement) / (FLOOR + 1) * likeness.clip(FLOOR, 1)) ** trust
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
            tested = own[np.isin(own.image, held)]
            for index, xyxy in zip(tested.image, tested.xyxy, strict=True):
                ious.append(geometry.iou(outline(grids[index], partial, xyxy)[0], xyxy))
        agreement[label] = np.mean(ious) if ious else np.nan
    trust = ((agreement - USELESS) / (USEFUL - USELESS)).clip(0, 1)
    prior = UNCHECKED_TRUST if np.isnan(trust).all() else np.nanmean(trust)
    return Outlines(np.array(discriminants), np.where(np.isnan(trust), prior, trust))
