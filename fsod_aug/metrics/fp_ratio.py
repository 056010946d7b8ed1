"""The first paper's FP ratio: the share of base images with a confident novel detection."""

import math
from typing import Any

Z = 1.96


def fp_ratio(flagged: int, sample: int, population: int) -> dict[str, Any]:
    """In percent, with Wilson's 95% interval, which closes as the sample nears the whole base set."""
    share = flagged / max(sample, 1)
    weight = Z**2 * (population - sample) / max(population - 1, 1) / max(sample, 1)
    centre = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    interval = [round(100 * bound, 2) for bound in (centre - half, centre + half)]
    return {
        "percent": round(100 * share, 2),
        "interval": interval,
        "sample": sample,
        "base_images": population,
    }
