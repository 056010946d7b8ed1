"""Which instance goes on which background, how large, and where."""

import numpy as np

from fsod_aug.data.geometry import Array, pairwise_iou

Size = tuple[int, int]  # width, height


def pairs(instances: int, backgrounds: int, pairing: str, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Minority pairing drops the surplus of the larger side; majority repeats the smaller."""
    if not (instances and backgrounds):
        return []
    order = rng.permutation(instances).tolist()
    count = min(instances, backgrounds) if pairing == "minority" else max(instances, backgrounds)
    return [(order[n % instances], n % backgrounds) for n in range(count)]


def scaled_size(crop: Size, background: Size, ratio: float, ratio_of: str) -> Size:
    """`ratio` times the crop's size, or times the largest size that fits; never more than fits."""
    fit = min(background[0] / crop[0], background[1] / crop[1])
    scale = min(ratio if ratio_of == "crop" else ratio * fit, fit)
    return max(round(crop[0] * scale), 1), max(round(crop[1] * scale), 1)


def candidate_boxes(size: Size, background: Size, count: int, rng: np.random.Generator) -> Array:
    """Random places wholly inside the background."""
    corners = rng.integers(0, np.subtract(background, size), (count, 2), endpoint=True)
    return np.hstack([corners, corners + size])


def least_overlap(candidates_xyxy: Array, occupied_xyxy: Array) -> int:
    """Index of the candidate whose summed IoU with the occupied boxes is smallest."""
    return int(pairwise_iou(candidates_xyxy, occupied_xyxy).sum(axis=1).argmin())
