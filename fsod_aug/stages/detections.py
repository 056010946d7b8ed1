"""Detections as `eval`, the FP ratio and `predict` all make them: detector, then PCB, then CLIP."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fsod_aug.augment.rescoring import calibrate, class_means, name_scores
from fsod_aug.augment.screening import rivals
from fsod_aug.data import images
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered
from fsod_aug.data.files import FORMAT_VERSION, read_json, write_json
from fsod_aug.data.geometry import Array
from fsod_aug.runtime import processes
from fsod_aug.stages import detectors
from fsod_aug.stages.folder import PRIVATE, Step
from fsod_aug.stages.job import Job, labels_digest, optional_path

if TYPE_CHECKING:
    from fsod_aug.detector.inference import Detector
    from fsod_aug.models.crops import Loader
    from fsod_aug.models.pcb import RegionClassifier

CACHE = f"{PRIVATE}/cache"


class Calibration:
    """DeFRCN's PCB, with prototypes of the run's shots."""

    def __init__(self, job: Job) -> None:
        self.job, self.settings = job, job.config.method.pcb

    @cached_property
    def network(self) -> RegionClassifier:
        from fsod_aug.models.pcb import RegionClassifier

        return RegionClassifier(self.settings.network, optional_path(self.settings.weights), self.job.compute)

    def _make(self, work: Path) -> None:
        shots = self.job.read("shots.json").with_categories(numbered(self.job.novel))
        features = self.network.encode_boxes(shots.images, shots.boxes)
        means = class_means(features, shots.boxes.label, len(shots.names)).round(5).tolist()
        write_json(
            work / "prototypes.json",
            {"format_version": FORMAT_VERSION, "classes": shots.names, "means": means},
        )

    def ensure(self) -> Path:
        job = self.job
        inputs = [
            self.settings.network,
            optional_path(self.settings.weights),
            job.numerics,
            job.file("shots.json"),
        ]
        job.folder.ensure(Step("prototypes", inputs, self._make))
        return job.folder / "prototypes.json"

    @cached_property
    def prototypes(self) -> Array:
        return np.array(read_json(self.ensure())["means"])

    def apply(self, found: Dataset, load: Loader = images.load) -> Dataset:
        rows = np.flatnonzero(found.is_of(self.job.novel))
        boxes, score = found.with_categories(numbered(self.job.novel)).boxes, found.boxes.score.copy()
        if len(rows):
            features = self.network.encode_boxes(found.images, boxes, load)
            score[rows] = calibrate(
                boxes.score, features, self.prototypes[boxes.label], self.settings.weight
            ).round(6)
        return found.with_boxes(found.boxes.but(score=score))


def calibration(job: Job) -> Calibration | None:
    return Calibration(job) if job.config.method.pcb.enabled and job.has("shots.json") else None


def clip_features(job: Job, found: Dataset, load: Loader = images.load) -> Array:
    """Of the novel detections, in half precision as the cache keeps them."""
    return job.clip.encode_boxes(found.images, found.boxes[found.is_of(job.novel)], load=load).astype(
        np.float16
    )


def clip_filter(job: Job, found: Dataset, features: Array) -> Dataset:
    """The second paper's filter. Base detections are untouched."""
    from fsod_aug.models.clip import prompts

    settings, novel = job.config.filter, job.novel
    names = rivals(found.names, novel) if settings.names == "all" else novel
    scores = name_scores(features, job.clip.encode_texts(prompts(names)), job.clip.logit_scale)
    keep = ~found.is_of(novel)
    own = found.with_categories(numbered(novel)).boxes.label
    keep[~keep] = scores[np.arange(len(own)), own] >= settings.threshold
    return found.where(keep)


def _cached(
    job: Job, name: str, inputs: Any, make: Any, title: str | None = None, *, shared: bool = False
) -> Any:
    """Arrays that `make` returns by name, computed once for these inputs."""

    def save(work: Path) -> None:
        arrays = make()
        if processes.rank() == 0:
            (work / CACHE).mkdir(parents=True, exist_ok=True)
            np.savez(work / f"{CACHE}/{name}.npz", **arrays)

    job.folder.ensure(Step(name, [job.numerics, inputs], save, shared, title))
    with np.load(job.folder / f"{CACHE}/{name}.npz") as arrays:
        return dict(arrays)


def _identity(job: Job, found: Dataset) -> list[str]:
    return [labels_digest(found), job.pixels(found.images)]


def _detect(job: Job, model: str, dataset: Dataset) -> dict[str, Any]:
    detector = detectors.detector(job, model)
    boxes = detector.detect(dataset.images)
    return {"classes": detector.classes} | {
        name: getattr(boxes, name) for name in ("image", "label", "xyxy", "score")
    }


def detected(job: Job, model: str, dataset: Dataset, purpose: str, *, calibrated: bool = True) -> Dataset:
    """A model's detections on a dataset's images, under the model's own classes."""
    name, inputs = f"{purpose}-{model}", [detectors.model_inputs(job, model), job.pixels(dataset.images)]
    title = f"detect: {model} model on {len(dataset.images)} {purpose} images"
    columns = _cached(job, name, inputs, partial(_detect, job, model, dataset), title, shared=True)
    found = Dataset(dataset.images, numbered(columns.pop("classes").tolist()), Boxes.of(**columns))
    if calibrated and (pcb := calibration(job)) and found.is_of(job.novel).any():
        inputs += [pcb.settings, pcb.ensure()]
        pcb.prototypes  # noqa: B018 - read by every process, before the first goes on alone
        scores = _cached(
            job, f"{name}-pcb", inputs, lambda: {"score": pcb.apply(found).boxes.score}, "calibrate (PCB)"
        )
        found = found.with_boxes(found.boxes.but(**scores))
    return found


def rescored(job: Job, found: Dataset, name: str) -> Dataset:
    if job.config.rescore == "none" or not found.is_of(job.novel).any():
        return found
    inputs, title = [job.config.clip, job.novel, _identity(job, found)], "filter (CLIP)"
    features = _cached(job, f"{name}-clip", inputs, lambda: {"features": clip_features(job, found)}, title)
    return clip_filter(job, found, features["features"])


def in_memory(
    job: Job, detector: Detector, pcb: Calibration | None, pictures: Sequence[Picture], load: Loader
) -> Dataset:
    """`detected`, then `rescored`, with nothing cached."""
    found = Dataset(list(pictures), numbered(detector.classes), detector.detect(pictures, load))
    if not found.is_of(job.novel).any():
        return found
    found = pcb.apply(found, load) if pcb else found
    return found if job.config.rescore == "none" else clip_filter(job, found, clip_features(job, found, load))
