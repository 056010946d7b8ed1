"""Second opinions on detections: CLIP's filter and DeFRCN's calibration."""

import numpy as np

from fsod_aug.data.geometry import Array

PCB_FLOOR = 0.05


def unit(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def name_scores(crops: Array, texts: Array, logit_scale: float) -> Array:
    """CLIP's softmax over the names. Without its learned scale every score would be near 1 / names."""
    return softmax(logit_scale * crops.astype(float) @ texts.T)


def class_means(features: Array, labels: Array, classes: int) -> Array:
    """A class without a row gets zeros."""
    member = labels == np.arange(classes)[:, None]
    return member @ features / np.maximum(member.sum(axis=1, keepdims=True), 1)


def calibrate(scores: Array, features: Array, prototypes: Array, weight: float = 0.5) -> Array:
    """PCB: blend each score with the cosine between its box and its class's prototype, row by row."""
    cosine = (unit(features) * unit(prototypes)).sum(axis=1)
    return np.where(scores > PCB_FLOOR, (1 - weight) * scores + weight * cosine, scores)
