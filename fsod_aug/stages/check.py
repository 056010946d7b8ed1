"""`check`: what is in the data, what is wrong with it, and what the machine has. It writes nothing."""

import logging
from collections.abc import Callable, Iterator
from importlib import metadata

import numpy as np

from fsod_aug import __version__
from fsod_aug.data.dataset import Dataset
from fsod_aug.data.errors import UserError, listing
from fsod_aug.report.console import aligned
from fsod_aug.stages import detectors, preflight, split
from fsod_aug.stages.job import Job

log = logging.getLogger(__name__)

SHOWN = 20


def _environment(job: Job) -> None:
    from fsod_aug.models import clip, dino
    from fsod_aug.runtime.hub import cached

    def version(package: str) -> str:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return "not installed"

    config = job.config
    weights = {
        "CLIP": clip.local_weights(config.clip.model, config.clip.pretrained),
        "DINOv2": cached(f"timm/{dino.MODEL}", "model.safetensors"),
        "PCB's network": cached(f"timm/{config.method.pcb.network}", "model.safetensors"),
    }
    rows = [("fsod-aug", __version__), ("device", job.compute)]
    rows += [(package, version(package)) for package in ("torch", "detectron2", "diffusers")]
    rows += [(name, "in the cache" if path else "downloads on first use") for name, path in weights.items()]
    log.info(aligned(rows))


def _describe(role: str, dataset: Dataset, novel: list[str]) -> None:
    boxes, (clean, repaired) = dataset.boxes, dataset.clipped()
    log.info(f"\n{role}: {dataset.info['source']}")
    log.info(f"{len(dataset.images)} images, {len(boxes)} boxes, {len(dataset.names)} classes")
    rows: list[list[object]] = [["class", "boxes", "images", "median side"]]
    for label, name in enumerate(dataset.names):
        own = boxes.label == label
        sides = np.sqrt(np.abs(np.prod(boxes.xyxy[own, 2:] - boxes.xyxy[own, :2], axis=1)))
        median = f"{np.median(sides):.0f} px" if own.any() else "-"
        rows.append(
            [name + " (novel)" * (name in novel), own.sum(), len(np.unique(boxes.image[own])), median]
        )
    log.info(aligned(rows))
    repeats = len(boxes) - len(np.unique(np.column_stack([boxes.image, boxes.label, boxes.xyxy]), axis=0))
    remarks = {
        "images have no box": len(dataset.images) - len(np.unique(clean.boxes.image)),
        "boxes reach outside their image (clipped for training)": repaired["clipped"],
        "boxes have zero size (dropped for training)": repaired["dropped"],
        "boxes repeat another": repeats,
        "boxes are crowds (never trained on)": boxes.crowd.sum(),
        "boxes are marked difficult": boxes.difficult.sum(),
    }
    for remark, count in remarks.items():
        if count:
            log.info(f"note: {count} {remark}")


def _detector(job: Job) -> None:
    found = detectors.checkpoint(job, "base", quiet=True)
    found.model()
    names = listing(found.classes, 25) if found.classes else "unnamed, so a run would start a fresh head"
    log.info(f"\ndetector: {found.path} fits its config; {found.class_count} classes: {names}")


def _faults(job: Job) -> Iterator[UserError]:
    def attempt(action: Callable[[], object]) -> list[UserError]:
        try:
            action()
        except UserError as error:
            return [error]
        return []

    data, read = job.config.data, {}
    for role in (role for role in ("train", "test") if getattr(data, role)):
        yield from (faults := attempt(lambda role=role: getattr(job, role)))  # type: ignore[misc]
        if not faults:
            read[role] = getattr(job, role)
            _describe(role, read[role], data.novel)
            yield from preflight.bad_images(read[role].images)
    if "train" in read and data.novel:
        yield from attempt(lambda: log.info("\nsplit: " + "; ".join(split.divide(job)[1])))
    if len(read) == 2:
        yield from preflight.shared_images(read["train"].images, read["test"].images)
        if strangers := [name for name in read["test"].names if name not in read["train"].names]:
            log.info(f"note: only the test data has {listing(strangers)}")
    if job.config.detector.weights and len(read) == bool(data.train) + bool(data.test):
        yield from attempt(lambda: _detector(job))


def main(job: Job) -> None:
    faults = list(_faults(job))
    log.info("")
    _environment(job)
    if len(faults) > 1:
        lines = "\n".join(map(str, faults[:SHOWN])) + f"\nand {len(faults) - SHOWN} more" * (
            len(faults) > SHOWN
        )
        raise UserError(f"{len(faults)} problems:\n{lines}")
    if faults:
        raise faults[0]
    log.info("\nNo problems found.")
