"""Box arithmetic. Boxes are (N, 4) arrays in pixels, with the origin at the image's corner."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray  # shapes and types are stated where they matter


def xywh_to_xyxy(xywh: Array) -> Array:
    return np.concatenate([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], axis=1)


def xyxy_to_xywh(xyxy: Array) -> Array:
    """Rounded at a billionth of a pixel, which gives back the sizes that a file held."""
    return np.concatenate([xyxy[:, :2], (xyxy[:, 2:] - xyxy[:, :2]).round(9)], axis=1)


def area(xyxy: Array) -> Array:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def intersection(a_xyxy: Array, b_xyxy: Array) -> Array:
    """Overlapping area, box by box; the arguments broadcast."""
    sides = np.minimum(a_xyxy[..., 2:], b_xyxy[..., 2:]) - np.maximum(a_xyxy[..., :2], b_xyxy[..., :2])
    return sides[..., 0].clip(min=0) * sides[..., 1].clip(min=0)


def iou(a_xyxy: Array, b_xyxy: Array) -> Array:
    overlap = intersection(a_xyxy, b_xyxy)
    return overlap / np.maximum(area(a_xyxy) + area(b_xyxy) - overlap, 1e-12)


def pairwise_iou(a_xyxy: Array, b_xyxy: Array) -> Array:
    return iou(a_xyxy[:, None], b_xyxy[None])


def clip(xyxy: Array, size_wh: ArrayLike) -> Array:
    """Cut boxes to one (width, height), or each to its own."""
    return xyxy.clip(0, np.tile(size_wh, 2))


def has_size(xyxy: Array, above: float = 0) -> Array:
    return (xyxy[:, 2] - xyxy[:, 0] > above) & (xyxy[:, 3] - xyxy[:, 1] > above)


def pixel_box(xyxy: ArrayLike, size_wh: tuple[int, int]) -> tuple[int, int, int, int]:
    """The whole pixels that cover one box: inside the image, and at least one."""
    corners = np.asarray(xyxy)
    x0, y0 = np.floor(corners[:2]).clip(0, np.subtract(size_wh, 1))
    x1, y1 = np.ceil(corners[2:]).clip((x0 + 1, y0 + 1), size_wh)
    return int(x0), int(y0), int(x1), int(y1)


def mask_to_xyxy(mask: Array) -> Array:
    """The smallest box around a mask that is not empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], dtype=float)
