"""`export`: the augmented training set for any trainer, or the detector for stock Detectron2."""

import logging
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from fsod_aug.data import images
from fsod_aug.data.coco import write_coco
from fsod_aug.data.dataset import Boxes, Dataset, Picture
from fsod_aug.data.yolo import write_yolo
from fsod_aug.runtime.threads import prefetch
from fsod_aug.stages import detectors
from fsod_aug.stages.folder import RunFolder, Step
from fsod_aug.stages.job import Job, labels_digest, optional_path

log = logging.getLogger(__name__)


def training_set(job: Job) -> Dataset:
    """Each image once, with all that the run knows of it: shots, base labels and what the recipe added."""
    base = job.read("base.json").labelled()
    added = [job.read(name) for name in job.additions if job.has(name)]
    if "harvest" in job.plan and job.has("harvested.json"):  # without the images that it only searched
        boxes = added[0].boxes
        added[0] = added[0].take(np.unique(boxes.image[added[0].is_of(job.novel) & ~boxes.crowd]))
    everything = Dataset.join([job.read("shots.json"), *added, base])
    wanted = len(everything.images) - (0 if job.config.export.base else len(base.images))
    merged: dict[Path, tuple[Picture, list[Boxes]]] = {}
    for index, picture in enumerate(everything.images):
        if index < wanted or picture.path in merged:
            merged.setdefault(picture.path, (picture, []))[1].append(everything.boxes_of(index))
    items = []
    for picture, parts in merged.values():
        boxes = Boxes.join(parts)
        firsts = {
            (label, *xyxy): row
            for row, (label, xyxy) in reversed(list(enumerate(zip(boxes.label, boxes.xyxy, strict=True))))
        }
        items.append((picture, boxes[sorted(firsts.values())]))
    return Dataset.from_images(items, everything.categories)


def _copy_images(dataset: Dataset, work: Path, home: Path, folder: str) -> Dataset:
    """Plain upright RGB files are copied; others are saved as PNG, since trainers differ on how to read them."""
    uses: Counter[str] = Counter()
    stems = []
    for picture in dataset.images:
        stem = picture.stem
        while uses[stem.lower()]:
            uses[picture.stem.lower()] += 1
            stem = f"{picture.stem}-{uses[picture.stem.lower()]}"
        uses[stem.lower()] += 1
        stems.append(stem)
    (work / folder).mkdir(parents=True, exist_ok=True)

    def copy(index: int) -> Picture:
        picture = dataset.images[index]
        if images.is_plain(picture):
            shutil.copyfile(
                picture.path, work / (name := f"{folder}/{stems[index]}{picture.path.suffix.lower()}")
            )
        else:
            images.load(picture).save(
                work / (name := f"{folder}/{stems[index]}.png"), exif=b"", compress_level=1
            )
        return Picture(index + 1, str(home.absolute()), name, *picture.size)

    return replace(dataset, images=list(prefetch(copy, range(len(stems)))))


def _dataset_step(job: Job, home: Path) -> Step:
    kind, splits = job.config.export.format, {"train": training_set(job)}
    if job.config.data.test:
        splits["val"] = job.test.with_categories(splits["train"].categories).clipped()[0]

    def make(work: Path) -> None:
        for split, dataset in reversed(splits.items()):
            copied = _copy_images(dataset, work, home, f"images/{split}")
            if kind == "yolo":
                write_yolo(work, copied, split)
            else:
                write_coco(
                    work / f"{split}.json", copied.with_info(description=f"fsod-aug export: {split}"), home
                )
            log.info(f"  {split}: {len(copied.images)} images, {len(copied.boxes)} boxes")

    inputs = [(labels_digest(dataset), job.pixels(dataset.images)) for dataset in splits.values()]
    return Step(f"export-{kind}", inputs, make, title=f"export as {kind}")


def _detector_step(job: Job) -> Step:
    model = detectors.final_model(job)

    def make(work: Path) -> None:
        from fsod_aug.detector.export import write_stock

        write_stock(detectors.checkpoint(job, model), work)
        if job.config.method.pcb.enabled or job.config.rescore != "none":
            log.info("  this is the detector alone: PCB and CLIP rescoring are not part of it")

    return Step("export-detectron2", detectors.model_inputs(job, model), make, title="export for Detectron2")


def main(job: Job) -> Path:
    kind = job.config.export.format
    target = RunFolder(optional_path(job.config.export.to) or job.folder / f"export/{kind}")
    step = _detector_step(job) if kind == "detectron2" else _dataset_step(job, target.root)
    if target.root.resolve() == job.folder.root.resolve():
        job.folder.ensure(step)
    else:
        with target.locked():
            target.ensure(step)
    log.info(f"Export: {target.root}")
    return target.root
