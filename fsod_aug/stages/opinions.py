"""The evidence that `harvest` and `rescore=fuse` share, gathered from a run's own labelled boxes."""

from __future__ import annotations

import logging
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fsod_aug.augment import evidence
from fsod_aug.augment.evidence import Evidence
from fsod_aug.augment.rescoring import unit
from fsod_aug.augment.screening import rivals
from fsod_aug.data import geometry, images
from fsod_aug.data.classes import spoken
from fsod_aug.data.dataset import Boxes, Dataset, numbered, seeded
from fsod_aug.data.geometry import Array
from fsod_aug.stages.job import Job

if TYPE_CHECKING:
    from fsod_aug.models.crops import Loader

log = logging.getLogger(__name__)

MARGIN = 0.1  # of context around each box
BASE_BOXES, BACKGROUND_BOXES, MOST_SHOTS = 240, 120, 30
SCENERY = ("wall", "floor", "road", "sky", "grass", "tree", "water", "building")


def features(job: Job, boxes: Dataset, load: Loader = images.load) -> dict[str, Array]:
    """In half precision, as the cache keeps them."""
    encoders = {"clip": job.clip, "dino": job.dino}
    return {
        n: e.encode_boxes(boxes.images, boxes.boxes, MARGIN, load).astype(np.float16)
        for n, e in encoders.items()
    }


def _sample(dataset: Dataset, per_class: int, rng: np.random.Generator) -> Dataset:
    rows = rng.permutation(np.flatnonzero(~dataset.boxes.crowd))
    rows = rows[np.argsort(dataset.boxes.difficult[rows], kind="stable")]
    kept = [rows[dataset.boxes.label[rows] == label][:per_class] for label in range(len(dataset.names))]
    return dataset.where(np.concatenate(kept)).labelled()


def _background(labelled: Dataset, rng: np.random.Generator) -> Boxes:
    """Random boxes, as large as labelled ones, that overlap no label by much."""
    boxes, tries = labelled.boxes, 5 * BACKGROUND_BOXES
    image, like = rng.integers(len(labelled.images), size=tries), rng.integers(len(boxes), size=tries)
    share = (boxes.xyxy[like, 2:] - boxes.xyxy[like, :2]) / labelled.sizes_wh[boxes.image[like]]
    corner = (1 - share) * rng.random((tries, 2))
    xyxy = np.hstack([corner, corner + share]) * np.tile(labelled.sizes_wh[image], 2)
    overlap = [
        geometry.iou(boxes.xyxy[labelled.rows_of(i)], box).max(initial=0)
        for i, box in zip(image, xyxy, strict=True)
    ]
    return Boxes.of(image, 0, xyxy)[np.argsort(np.maximum(overlap, 0.15), kind="stable")[:BACKGROUND_BOXES]]


def _reference(job: Job) -> dict[str, Array]:
    """Features and labels of the shots, of some base boxes and of background, and the text features."""
    shots, base, novel = job.read("shots.json"), job.read("base.json").labelled(), job.novel
    rng, order = (
        seeded(job.config.seed, "reference"),
        numbered([*novel, *(n for n in base.names if n not in novel)]),
    )
    own = _sample(shots.where(shots.is_of(novel)), MOST_SHOTS, rng)
    others = _sample(base, max(BASE_BOXES // max(len(order) - len(novel), 1), 4), rng)
    known = base.take(rng.permutation(len(base.images))[:200]) if base.images else shots
    parts = [
        own.with_categories(order),
        others.with_categories(order),
        known.with_boxes(_background(known, rng)),
    ]
    encoded = [features(job, part) for part in parts]
    labels = np.concatenate(
        [parts[0].boxes.label, parts[1].boxes.label, np.full(len(parts[2].boxes), len(order))]
    )
    names = rivals(job.class_names([]), novel)
    words = " ".join(novel).lower().replace("_", " ").split()
    names += [name for name in SCENERY if name not in names and name not in words]
    texts = [
        job.clip.encode_texts([template.format(spoken(n)) for n in names]) for template in evidence.TEMPLATES
    ]
    arrays = {name: np.concatenate([part[name] for part in encoded]) for name in ("clip", "dino")}
    return arrays | {
        "labels": np.unique(labels, return_inverse=True)[1],
        "texts": unit(np.mean(texts, axis=0)),
    }


def _weighed(job: Job, reference: dict[str, Array], harvested: str | None) -> dict[str, Array]:
    novel, dino = job.novel, reference["dino"].astype(float)
    more, more_labels = dino[:0], np.zeros(0, dtype=int)
    if harvested:
        found = confirmed(job.read(harvested)).with_categories(numbered(novel))
        more, more_labels = job.dino.encode_boxes(found.images, found.boxes, MARGIN), found.boxes.label
    clip = reference["clip"].astype(float)
    result = evidence.weigh(
        reference["texts"], clip, dino, reference["labels"], len(novel), more, more_labels
    )
    if not harvested:
        pairs = zip(novel[:20], result.text_trust, result.prototype_trust, strict=False)
        log.info(
            "  trust in text / prototypes: " + ", ".join(f"{name} {a:.1f} / {b:.1f}" for name, a, b in pairs)
        )
    return asdict(result)


def confirmed(harvested: Dataset) -> Dataset:
    """The model-labelled objects of a harvested.json."""
    return harvested.where(~np.isnan(harvested.boxes.score) & ~harvested.boxes.crowd)


def gathered(job: Job, harvested: str | None = None) -> Evidence:
    """With a `harvested` file, its instances join the prototypes."""
    inputs = [job.config.seed, job.config.clip, job.file("shots.json"), job.file("base.json")]
    reference = job.cached("reference", inputs, partial(_reference, job), "weigh the evidence")
    inputs += [job.file(harvested)] if harvested else []
    name = f"evidence-{harvested.removesuffix('.json') if harvested else 'shots'}"
    return Evidence(**job.cached(name, inputs, partial(_weighed, job, reference, harvested)))
