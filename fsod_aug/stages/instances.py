"""The synthetic half of `select`: diverse pictures, each with the box of its main object."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from fsod_aug.augment.diversity import preferences
from fsod_aug.augment.masks import main_object
from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes, Dataset, Picture, seeded
from fsod_aug.data.errors import UserError
from fsod_aug.data.geometry import Array
from fsod_aug.stages.job import Job

if TYPE_CHECKING:
    from fsod_aug.models.saliency import Saliency

log = logging.getLogger(__name__)


def _mask_source(job: Job) -> str:
    synthetic = job.config.synthetic
    if synthetic.cutout != "segmentation":
        return synthetic.saliency
    if not synthetic.segmentation:
        raise UserError(
            "synthetic.cutout=segmentation needs synthetic.segmentation: a model file or a mask folder."
        )
    return synthetic.segmentation


def inputs(job: Job) -> list[Any]:
    synthetic, source = job.config.synthetic, Path(_mask_source(job))
    files = [source] if source.is_file() else sorted(source.rglob("*.png")) if source.is_dir() else []
    choices = [
        synthetic.per_class,
        synthetic.selector,
        synthetic.draw,
        synthetic.cutout,
        files or str(source),
    ]
    return [choices, job.with_pixels("generated.json"), job.with_pixels("shots.json"), job.file("base.json")]


def _ranked(job: Job, pictures: Dataset, name: str) -> tuple[Array, Array]:
    """The selector's preferences, and each picture's cosine with the class's name."""
    from fsod_aug.models.clip import prompts

    synthetic, shots, count = job.config.synthetic, job.read("shots.json"), len(pictures.images)
    labelled = (
        pictures.boxes[[pictures.rows_of(index)[0] for index in range(count)]]
        if len(pictures.boxes)
        else pictures.frames()
    )
    features = job.clip.encode_boxes(pictures.images, labelled)
    text = job.clip.encode_texts(prompts([name]))[0]
    own = job.clip.encode_boxes(shots.images, shots.boxes[shots.is_of([name])])
    rng = seeded(job.config.seed, "pictures", name, synthetic.draw)
    return preferences(synthetic.selector, features, text, own, synthetic.per_class, rng), features @ text


def _choose_class(
    job: Job, work: Path, pictures: Dataset, name: str, saliency: Saliency | None
) -> tuple[list, int]:
    cutout, label = job.config.synthetic.cutout, pictures.names.index(name)
    ranked, likeness = _ranked(job, pictures, name)
    firsts = [pictures.images[index] for index in dict.fromkeys(ranked.T.flatten().tolist())]
    mask_of = saliency.for_class(name, firsts) if saliency else None
    items: list[tuple[Picture, Boxes]] = []
    tried: set[int] = set()
    for place in ranked.tolist():
        for index in (index for index in place if index not in tried):
            tried.add(index)
            picture, boxes = pictures.images[index], pictures.boxes_of(index)
            notes = (picture.notes or {}) | {"kind": "instance"}
            if mask_of:
                if (mask := main_object(mask_of(picture))) is None:
                    continue
                boxes = Boxes.of(0, label, geometry.mask_to_xyxy(mask))
                if cutout in ("saliency", "segmentation"):
                    notes["mask"] = f"masks/{picture.id}.png"
                    (work / "masks").mkdir(exist_ok=True)
                    Image.fromarray(mask).save(work / notes["mask"])
            elif not len(boxes):
                boxes = Boxes.of(0, label, [0, 0, *picture.size])
            items.append((picture.but(notes=notes), boxes.but(score=round(float(likeness[index]), 4))))
            break
    if not items:
        raise UserError(
            f"{_mask_source(job)}: found no object in any of the {len(tried)} pictures of {name!r}."
        )
    return items, len(tried) - len(items)


def choose(job: Job, work: Path, first_id: int) -> tuple[Dataset, dict[str, Any]]:
    from fsod_aug.models.saliency import load_saliency

    synthetic, categories = job.config.synthetic, job.read("shots.json").categories
    generated = job.read("generated.json").with_categories(categories)
    source = _mask_source(job)
    saliency = None if len(generated.boxes) or source == "none" else load_saliency(source, job.compute)
    items, rejected = [], {}
    for name in job.novel:
        own = [index for index, picture in enumerate(generated.images) if picture.note("class") == name]
        if not own:
            raise UserError(f"{job.file('generated.json')}: has no picture of {name!r}.")
        chosen, rejected[name] = _choose_class(job, work, generated.take(own), name, saliency)
        items += chosen
        if len(chosen) < synthetic.per_class:
            log.info(
                f"  {name}: only {len(chosen)} usable, distinct pictures of the {synthetic.per_class} wanted"
            )
    log.info(f"  {len(items)} pictures by {synthetic.selector}; saliency rejected {sum(rejected.values())}")
    items = [(picture.but(id=number), boxes) for number, (picture, boxes) in enumerate(items, first_id)]
    return Dataset.from_images(items, categories), {"selector": synthetic.selector, "rejected": rejected}
