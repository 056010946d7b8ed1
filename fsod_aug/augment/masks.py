"""From patch features to a saliency map, and from a map to the main object."""

from collections.abc import Sequence

import cv2
import numpy as np

from fsod_aug.augment.rescoring import unit
from fsod_aug.data.geometry import Array

ROUNDS, RIDGE = 6, 10.0
SMALLEST, LARGEST = 0.002, 0.97  # shares of the picture between which a mask is believed


def two_levels(values: Array) -> tuple[float, float]:
    """The means of the low and the high values, by one-dimensional 2-means."""
    low = high = float(values.mean())
    for _ in range(10):
        above = values > (low + high) / 2
        if above.any() and not above.all():
            low, high = float(values[~above].mean()), float(values[above].mean())
    return low, high


def object_map(patches: Array, direction: Array) -> Array:
    """Near 0 on a picture's background and near 1 on its object; all 0 when it has no contrast."""
    scores = patches @ direction
    low, high = two_levels(scores)
    return (scores - low) / (high - low) if high > low else np.zeros_like(scores)


def common_direction(summaries: Array, grids: Sequence[Array]) -> Array:
    """The direction in feature space of the object that several pictures share.

    It starts from what sets a picture's middle apart from its border. Each round then splits every
    picture along it, and fits a linear discriminant to all the splits together.
    """
    rows = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
    border = np.concatenate(
        [edge for grid in grids for edge in (grid[0], grid[-1], grid[1:-1, 0], grid[1:-1, -1])]
    )
    direction = unit(summaries.mean(axis=0)) + unit(rows.mean(axis=0) - border.mean(axis=0))
    width = rows.shape[1]
    whitening = np.linalg.inv(
        np.cov(rows.T, dtype=rows.dtype) + RIDGE / width * np.eye(width, dtype=rows.dtype)
    )
    for _ in range(ROUNDS):
        inside = np.concatenate([object_map(grid, direction).ravel() > 0.5 for grid in grids])
        if inside.any():
            direction = whitening @ (rows[inside].mean(axis=0) - rows[~inside].mean(axis=0))
    return direction


def main_object(saliency: Array) -> Array | None:
    """The mask of the largest salient region; None if that is next to nothing, or the whole picture."""
    count, regions, facts, _ = cv2.connectedComponentsWithStats((saliency > 0.5).astype(np.uint8))
    if count < 2:
        return None
    mask = regions == 1 + facts[1:, cv2.CC_STAT_AREA].argmax()
    return mask if SMALLEST <= mask.mean() <= LARGEST else None
