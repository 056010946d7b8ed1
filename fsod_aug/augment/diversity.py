"""The second paper's eight ways to pick G pictures (Table 6).

Each returns, for each of the G places, every picture in order of preference, so that the next one
can step in for a picture that saliency rejects.
"""

import numpy as np

from fsod_aug.augment.rescoring import unit
from fsod_aug.data.geometry import Array

SAME = 1 - 1e-4  # pictures whose features are this alike are duplicates


def distinct(features: Array) -> Array:
    """The first of each set of duplicates."""
    return np.flatnonzero(~np.triu(features @ features.T >= SAME, k=1).any(axis=0))


def _top(scores: Array, count: int) -> Array:
    return np.tile(np.argsort(-scores, kind="stable"), (count, 1))


def _uniform(scores: Array, count: int) -> Array:
    """Evenly spaced along the ranking, from the best to the worst."""
    places = np.linspace(0, len(scores) - 1, count)
    return np.argsort(-scores, kind="stable")[
        np.abs(np.arange(len(scores)) - places[:, None]).argsort(kind="stable")
    ]


def _clusters(features: Array, count: int, spectral: bool, seed: int) -> Array:
    """For each cluster, its members nearest the centroid first."""
    from sklearn.cluster import KMeans, SpectralClustering

    if spectral:
        distance = 1 - features @ features.T
        affinity = np.exp(-distance / max(float(np.median(distance)), 1e-6))
        model = SpectralClustering(count, affinity="precomputed", random_state=seed)
    else:
        affinity, model = features, KMeans(count, n_init=10, random_state=seed)
    member = model.fit_predict(affinity) == np.arange(count)[:, None]
    return np.argsort(-(unit(member @ features) @ features.T + 3 * member), kind="stable")


def preferences(
    selector: str, features: Array, text: Array, shots: Array, count: int, rng: np.random.Generator
) -> Array:
    """`features` are unit-length CLIP features of the pictures, `text` of the class, `shots` of its boxes."""
    kept = distinct(features)
    features, count = features[kept].astype(float), min(count, len(kept))
    if count == len(kept):
        return np.tile(kept, (count, 1))
    if selector in ("spectral", "kmeans"):
        return kept[_clusters(features, count, selector == "spectral", int(rng.integers(2**31)))]
    if selector == "random":
        return kept[_top(rng.random(len(kept)), count)]
    kind, spread = selector.split("_")
    target = text if kind == "clip" else (features if kind == "syn" else shots).mean(axis=0)
    return kept[(_top if spread == "max" else _uniform)(features @ target, count)]
