"""What CLIP's text and the shots' prototypes say of a region, each trusted as far as a check allows."""

from dataclasses import dataclass

import numpy as np

from fsod_aug.augment.rescoring import class_means, name_scores, softmax, unit
from fsod_aug.data.geometry import Array

TEMPLATES = ("a {}", "a photo of a {}.", "a cropped photo of a {}.", "a blurry photo of a {}.")
TEXT_SCALE, PROTOTYPE_SCALE, RIDGE = 60.0, 20.0, 3.0
ONE_SHOT_TRUST = 0.5
CHANCE, SURE = 0.8, 0.97  # shares of the known negatives that a shot must outscore, for no trust and for full


def trust(shot_scores: Array, shot_labels: Array, negative_scores: Array) -> Array:
    """From 0 to 1 for each novel class, by how far its shots outscore boxes that are not of it.

    A few shots say little, so each class is drawn towards the mean of all, as if by two more shots.
    """
    own = shot_scores[np.arange(len(shot_labels)), shot_labels]
    beaten = (own > negative_scores[:, shot_labels]).mean(axis=0)
    earned = ((beaten - CHANCE) / (SURE - CHANCE)).clip(0, 1)
    member = shot_labels == np.arange(shot_scores.shape[1])[:, None]
    return ((member @ earned + 2 * earned.mean()) / (member.sum(axis=1) + 2) * 2 - 0.5).clip(0, 1)


@dataclass(frozen=True)
class Evidence:
    """The novel classes come first among the rows of `texts` and of `prototypes`."""

    texts: Array
    text_trust: Array
    centre: Array
    whitening: Array
    prototypes: Array
    prototype_trust: Array

    def by_text(self, clip: Array) -> Array:
        return name_scores(clip, self.texts, TEXT_SCALE)[:, : len(self.text_trust)]

    def by_prototype(self, dino: Array) -> Array:
        cosine = unit((dino - self.centre) @ self.whitening) @ self.prototypes.T
        return softmax(PROTOTYPE_SCALE * cosine)[:, : len(self.text_trust)]

    @property
    def strength(self) -> Array:
        """How much each class's belief counts against the detector: 0 when nothing is trusted."""
        return np.maximum(self.text_trust, self.prototype_trust)

    def belief(self, dino: Array, clip: Array | None = None) -> Array:
        """(region, novel class): the geometric mean of both opinions, weighted by their trust.

        Where no text is trusted, `clip` changes nothing and may be left out.
        """
        if clip is None:
            return self.by_prototype(dino)
        share = self.text_trust / np.maximum(self.text_trust + self.prototype_trust, 1e-9)
        return self.by_text(clip) ** share * self.by_prototype(dino) ** (1 - share)


def weigh(
    texts: Array, clip: Array, dino: Array, labels: Array, novel: int, more: Array, more_labels: Array
) -> Evidence:
    """From reference boxes: the shots (labels below `novel`), base boxes and background.

    `more` are DINOv2 features of model-labelled instances. They join the prototypes, never the checks.
    """
    is_shot, classes = labels < novel, int(labels.max()) + 1
    centre = dino[~is_shot].mean(axis=0)
    residual = dino - class_means(dino, labels, classes)[labels]
    spread, axes = np.linalg.eigh(residual.T @ residual)
    whitening = axes / np.sqrt(spread.clip(min=0) + RIDGE * spread.mean() + 1e-9)
    white, shots = unit((dino - centre) @ whitening), np.flatnonzero(is_shot)

    def prototypes(rows: Array, row_labels: Array) -> Array:
        return unit(class_means(rows, row_labels, classes))

    def left_out(row: int) -> Array:
        others = np.arange(len(labels)) != row
        return softmax(PROTOTYPE_SCALE * white[row] @ prototypes(white[others], labels[others]).T)[:novel]

    by_text = name_scores(clip, texts, TEXT_SCALE)[:, :novel]
    prototype_trust = np.full(novel, ONE_SHOT_TRUST)
    testable = np.bincount(labels[shots], minlength=novel) > 1
    if len(held := shots[testable[labels[shots]]]):
        negatives = softmax(PROTOTYPE_SCALE * white[~is_shot] @ prototypes(white, labels).T)[:, :novel]
        prototype_trust[testable] = trust(np.array([left_out(row) for row in held]), labels[held], negatives)[
            testable
        ]
    everything = prototypes(
        np.vstack([white, unit((more - centre) @ whitening)]), np.concatenate([labels, more_labels])
    )
    text_trust = trust(by_text[shots], labels[shots], by_text[~is_shot])
    return Evidence(texts, text_trust, centre, whitening, everything, prototype_trust)
