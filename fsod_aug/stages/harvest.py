"""`harvest`: the novel objects in base images, found by the detector and confirmed by second opinions."""

import logging
from functools import partial
from pathlib import Path

import numpy as np

from fsod_aug.augment import fusion, harvesting
from fsod_aug.data.dataset import Boxes, Dataset
from fsod_aug.data.errors import listing
from fsod_aug.data.geometry import Array
from fsod_aug.stages import detections, train
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job, labels_digest
from fsod_aug.stages.opinions import Opinions

log = logging.getLogger(__name__)


def searched(job: Job) -> Dataset:
    """The images to search, with every label that the run may see.

    First come the novel shots' own images, then the user's unlabelled ones, then base images.
    """
    shots, base, cap = job.read("shots.json"), job.read("base.json"), job.config.harvest.images
    own = shots.where(shots.is_of(job.novel)).labelled()
    items = []
    for index, (picture, place) in enumerate(zip(own.images, base.positions_of(own.images), strict=True)):
        items.append(
            (picture, Boxes.join([own.boxes_of(index), *([] if place is None else [base.boxes_of(place)])]))
        )
    unlabelled = [index for index, picture in enumerate(base.images) if picture.note("unlabelled")][:cap]
    pool = job.backgrounds()
    labelled = [index for index, picture in enumerate(pool.images) if not picture.note("unlabelled")][:cap]
    return Dataset.join(
        [Dataset.from_images(items, base.categories), base.take(unlabelled), pool.take(labelled)]
    )


def _write(
    job: Job,
    name: str,
    known: Dataset,
    found: Dataset,
    fused: Boxes,
    more: Boxes,
    strength: Array,
    work: Path,
) -> None:
    settings, labels = job.config.harvest, known.labels(job.novel)
    sure, doubtful = harvesting.sort_out(fused, strength, settings.belief, settings.per_class)
    # An image without labels would teach its base objects as background, so those are marked doubtful.
    is_bare = np.array([bool(picture.note("unlabelled")) for picture in known.images])
    guessed = found.boxes[is_bare[found.boxes.image] & ~found.is_of(job.novel) & (found.boxes.score > 0.3)]
    added = Boxes.join(
        [
            sure.but(label=labels[sure.label]),
            doubtful.but(label=labels[doubtful.label], crowd=True),
            Boxes.join([more, guessed]).but(crowd=True, notes={}),
        ]
    )
    added = added.but(notes=[note | {"source": "model-labelled"} for note in added.notes])
    boxes = Boxes.join([known.boxes[~known.boxes.crowd], added])
    pictures = [
        p.but(notes={"unlabelled": True, "searched": True}) if p.note("unlabelled") else p
        for p in known.images
    ]
    harvested = Dataset(pictures, known.categories, boxes[np.argsort(boxes.image, kind="stable")])
    job.write(work, name, harvested, novel=job.novel)
    counts = np.bincount(sure.label, minlength=len(labels))
    names = listing((f"{name} {count}" for name, count in zip(job.novel, counts, strict=True)), 20)
    log.info(
        f"  model-labelled in {len(known.images)} images: {names}; {len(doubtful) + len(more)} doubtful regions are ignored"
    )


def _search(job: Job, model: str, known: Dataset, is_likely: Array) -> Dataset:
    """Detections on the likely images, and on those whose labels do not account for their base objects."""
    is_base = [place is not None for place in job.backgrounds().labelled().positions_of(known.images)]
    chosen = np.flatnonzero(is_likely | ~np.array(is_base))
    found = detections.detected(job, model, known.take(chosen), "harvest", weak=True, calibrated=False)
    boxes = found.with_categories(known.categories).boxes
    return known.with_boxes(boxes.but(image=chosen[boxes.image]))


def _round(job: Job, known: Dataset, model: str, earlier: str | None, name: str) -> None:
    opinions, settings = Opinions(job, earlier), job.config.harvest
    scenes = opinions.scenes(known, "harvest")
    found = _search(job, model, known, harvesting.worth_a_search(scenes, opinions.evidence.text_trust))
    labels = known.labels(job.novel)
    places = fusion.regions(found, labels, fusion.FLOOR, scenes)
    places, unasked = harvesting.unexplained(places, known, scenes, settings.regions)
    # The model has learnt these very images, so its confidence says nothing of how well a box fits.
    fused = opinions.fuse(known, places, f"harvest-{model}", sure_boxes_stay=False)
    more = harvesting.overflow(unasked, fused, labels, settings.belief, settings.regions)
    inputs = [settings, labels_digest(known), fused.score.tobytes()]
    inputs += [labels_digest(known.with_boxes(boxes)) for boxes in (fused, more)]
    make = partial(_write, job, name, known, found, fused, more, opinions.evidence.strength)
    job.folder.ensure(Step(name.removesuffix(".json"), inputs, make, title="harvest", files=(name,)))


def main(job: Job) -> None:
    known = searched(job)
    if job.config.harvest.rounds == 1:
        _round(job, known, "finetune", None, "harvested.json")
        return
    _round(job, known, "finetune", None, "harvested-first.json")
    job.folder.ensure(train.step(job, "interim"))
    _round(job, known, "interim", "harvested-first.json", "harvested.json")
