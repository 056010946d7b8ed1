"""The evidence that `harvest` and `rescore=fuse` share, gathered from a run's own labelled boxes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from fsod_aug.augment import evidence, fusion
from fsod_aug.augment.evidence import Evidence
from fsod_aug.augment.outlines import Outlines, fit_outlines
from fsod_aug.augment.rescoring import unit
from fsod_aug.augment.screening import rivals
from fsod_aug.data import geometry, images
from fsod_aug.data.classes import spoken
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered, seeded
from fsod_aug.data.geometry import Array
from fsod_aug.runtime.progress import progress
from fsod_aug.stages.job import Job

if TYPE_CHECKING:
    from fsod_aug.models.crops import CropEncoder, Loader

log = logging.getLogger(__name__)

T = TypeVar("T")

MARGIN = 0.1  # of context around each box
BASE_BOXES, BACKGROUND_BOXES, MOST_SHOTS = 240, 120, 30
PATCHES, OUTLINE_IMAGES, PLAIN_IMAGES = 500, 100, 12
LOOK_CLOSER = 0.3  # belief
SCENERY = ("wall", "floor", "road", "sky", "grass", "tree", "water", "building")


def features(job: Job, boxes: Dataset, load: Loader = images.load, clip: bool = True) -> dict[str, Array]:
    """In half precision, as the cache keeps them."""
    encoders: dict[str, CropEncoder] = {"dino": job.dino}
    if clip:
        encoders["clip"] = job.clip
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


def _grids(job: Job, pictures: Sequence[Picture], use: Callable[[int, Array], T], load: Loader) -> list[T]:
    from fsod_aug.runtime.threads import infer

    dino = job.dino
    results = infer(lambda n: use(n, dino.patches(load(pictures[n]), PATCHES)[1]), range(len(pictures)))
    return list(progress(results, "outlines", len(pictures), unit="image"))


def _in_shares(dataset: Dataset) -> Boxes:
    return dataset.boxes.but(xyxy=dataset.boxes.xyxy / np.tile(dataset.sizes_wh[dataset.boxes.image], 2))


def _fit(job: Job, reference: dict[str, Array], harvested: str | None) -> dict[str, Array]:
    novel, dino, clip = job.novel, reference["dino"].astype(float), reference["clip"].astype(float)
    known = job.read(harvested or "shots.json")
    known = known.where(~known.boxes.crowd).with_categories(numbered(novel))
    found = known.boxes[~np.isnan(known.boxes.score)]
    more = job.dino.encode_boxes(known.images, found, MARGIN)
    weighed = evidence.weigh(
        reference["texts"], clip, dino, reference["labels"], len(novel), more, found.label
    )
    # Whole images, with every box that they have: first the shots', then the surest finds'.
    boxes = known.boxes[np.argsort(-np.nan_to_num(known.boxes.score, nan=2), kind="stable")]
    each = max(OUTLINE_IMAGES // len(novel), 4)
    chosen = known.take(
        np.unique(np.concatenate([boxes.image[boxes.label == n][:each] for n in range(len(novel))]))
    )
    grids = _grids(
        job, chosen.images + job.backgrounds().images[:PLAIN_IMAGES], lambda _, grid: grid, images.load
    )
    outlines = fit_outlines(grids, _in_shares(chosen), len(novel))
    trusts = zip(
        novel[:20], weighed.text_trust, weighed.prototype_trust, outlines.outline_trust, strict=False
    )
    log.info(
        "  trust in text/prototypes/outlines: "
        + ", ".join("{} {:.1f}/{:.1f}/{:.1f}".format(*t) for t in trusts)
    )
    return asdict(weighed) | asdict(outlines)


class Opinions:
    """Fitted on the shots, and on the model-labelled instances of a `harvested` file if there is one."""

    def __init__(self, job: Job, harvested: str | None) -> None:
        inputs = [job.config.seed, job.config.clip, job.file("shots.json"), job.file("base.json")]
        reference = job.cached("reference", inputs, partial(_reference, job))
        inputs += [job.file(harvested)] if harvested else []
        name = f"evidence-{harvested.removesuffix('.json') if harvested else 'shots'}"
        arrays = job.cached(
            name, inputs, partial(_fit, job, reference, harvested), f"weigh the {name.replace('-', ': ', 1)}"
        )
        self.job, self.identity = job, inputs
        self.outlines = Outlines(arrays.pop("discriminants"), arrays.pop("outline_trust"))
        self.evidence = Evidence(**arrays)

    def scenes(self, dataset: Dataset, name: str | None, load: Loader = images.load) -> Array:
        """(image, novel class): what CLIP's text makes of each whole image, as far as it is trusted."""
        job, trust, whole = self.job, self.evidence.text_trust, dataset.frames()
        if not trust.any():
            return np.zeros((len(whole), len(trust)))

        def encode() -> dict[str, Array]:
            return {"clip": job.clip.encode_boxes(dataset.images, whole, load=load).astype(np.float16)}

        title = f"a first look (CLIP) at {len(whole)} images"
        seen = job.computed(
            name and f"{name}-scenes", dataset.with_boxes(whole), job.config.clip, encode, title
        )
        return self.evidence.by_text(**seen) * trust

    def _outlines_of(self, found: Dataset, load: Loader) -> dict[str, Array]:
        """Only images with a believed detection are worth the pass."""
        boxes, xyxy, likeness = _in_shares(found), np.zeros((len(found.boxes), 4)), np.zeros(len(found.boxes))
        believed = (fusion.beliefs(boxes) > LOOK_CLOSER) & (self.outlines.outline_trust[boxes.label] > 0)
        chosen = np.unique(boxes.image[believed]).tolist()
        rows = [found.rows_of(image) for image in chosen]
        pictures = [found.images[image] for image in chosen]
        results = _grids(self.job, pictures, lambda n, grid: self.outlines.around(grid, boxes[rows[n]]), load)
        for own, result in zip(rows, results, strict=True):
            xyxy[own], likeness[own] = result
        return {"outline_xyxy": xyxy * np.tile(found.sizes_wh[boxes.image], 2), "likeness": likeness}

    def fuse(
        self,
        dataset: Dataset,
        places: fusion.Regions,
        name: str | None,
        load: Loader = images.load,
        *,
        sure_boxes_stay: bool = True,
    ) -> Boxes:
        """Novel detections, labelled by position in the novel classes. With a `name`, the passes are cached."""
        job, shown = self.job, dataset.with_boxes(places.boxes)
        clip = bool(self.evidence.text_trust.any())
        title = f"second opinions ({'CLIP, ' * clip}DINOv2) on {len(places.boxes)} regions"
        make = partial(features, job, shown, load, clip)
        seen = job.computed(name and f"{name}-opinions", shown, clip and job.config.clip, make, title)
        fused = dataset.with_boxes(fusion.fuse(places, self.evidence.belief(**seen), self.evidence.strength))
        outlines = job.computed(
            name and f"{name}-outlines",
            fused,
            self.identity,
            partial(self._outlines_of, fused, load),
            "outlines",
        )
        support = fusion.supports(fused.boxes) * sure_boxes_stay
        return fusion.distinct(self.outlines.mend(fused.boxes, support, **outlines))
