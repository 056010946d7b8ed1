"""Detections as `eval`, the FP ratio and `predict` all make them: detector, then PCB, then CLIP."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fsod_aug.augment import fusion
from fsod_aug.augment.evidence import Evidence
from fsod_aug.augment.rescoring import calibrate, class_means, name_scores
from fsod_aug.augment.screening import rivals
from fsod_aug.data import images
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered
from fsod_aug.data.files import FORMAT_VERSION, read_json, write_json
from fsod_aug.data.geometry import Array
from fsod_aug.runtime import processes
from fsod_aug.stages import detectors, opinions
from fsod_aug.stages.folder import PRIVATE, Step
from fsod_aug.stages.job import Job, labels_digest, optional_path

if TYPE_CHECKING:
    from fsod_aug.detector.inference import Detector
    from fsod_aug.models.crops import Loader
    from fsod_aug.models.pcb import RegionClassifier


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
    """Fusion has prototypes of its own, and takes PCB's place."""
    return (
        Calibration(job)
        if job.config.method.pcb.enabled and job.has("shots.json") and not fuses(job)
        else None
    )


def clip_features(job: Job, found: Dataset, load: Loader = images.load) -> Array:
    """Of the novel detections, in half precision as the cache keeps them."""
    return job.clip.encode_boxes(found.images, found.boxes[found.is_of(job.novel)], load=load).astype(
        np.float16
    )


def clip_filter(job: Job, found: Dataset, features: Array) -> Dataset:
    """The second paper's filter. Base detections are untouched."""
    from fsod_aug.models.clip import prompts

    settings, novel = job.config.filter, job.novel
    names = rivals(job.class_names(found.names), novel) if settings.names == "all" else novel
    scores = name_scores(features, job.clip.encode_texts(prompts(names)), job.clip.logit_scale)
    keep = ~found.is_of(novel)
    own = found.with_categories(numbered(novel)).boxes.label
    keep[~keep] = scores[np.arange(len(own)), own] >= settings.threshold
    return found.where(keep)


def _identity(job: Job, found: Dataset) -> list[str]:
    return [labels_digest(found), job.pixels(found.images)]


def _detect(job: Job, model: str, dataset: Dataset, weak: bool) -> dict[str, Any]:
    detector = detectors.detector(job, model, weak=weak)
    boxes = detector.detect(dataset.images)
    columns = {name: getattr(boxes, name) for name in ("image", "label", "xyxy", "score")}
    return columns | {"classes": detector.classes, "threshold": detector.threshold}


def detected(
    job: Job, model: str, dataset: Dataset, purpose: str, *, weak: bool = False, calibrated: bool = True
) -> Dataset:
    """A model's detections on a dataset's images, under the model's own classes.

    With `weak`, also those below the detector's own threshold, which `info` keeps.
    """
    name = f"{purpose}-{model}" + "-weak" * weak
    inputs = [detectors.model_inputs(job, model), job.pixels(dataset.images)]
    title = f"detect: {model} model on {len(dataset.images)} {purpose} images"
    columns = job.cached(name, inputs, partial(_detect, job, model, dataset, weak), title, shared=True)
    classes, info = numbered(columns.pop("classes").tolist()), {"threshold": float(columns.pop("threshold"))}
    found = Dataset(dataset.images, classes, Boxes.of(**columns), info)
    if calibrated and (pcb := calibration(job)) and found.is_of(job.novel).any():
        inputs += [pcb.settings, pcb.ensure()]
        pcb.prototypes  # noqa: B018 - read by every process, before the first goes on alone
        scores = job.cached(
            f"{name}-pcb", inputs, lambda: {"score": pcb.apply(found).boxes.score}, "calibrate (PCB)"
        )
        found = found.with_boxes(found.boxes.but(**scores))
    return found


def without_weak(job: Job, found: Dataset) -> Dataset:
    return found.where(found.boxes.score > found.info.get("threshold", -1)) if fuses(job) else found


def fuses(job: Job) -> bool:
    return job.config.rescore == "fuse" and job.has("shots.json")


def second_opinions(job: Job, places: Dataset, name: str) -> dict[str, Array]:
    title = f"second opinions (CLIP, DINOv2) on {len(places.boxes)} regions"
    inputs = [job.config.clip, _identity(job, places)]
    return job.cached(f"{name}-opinions", inputs, partial(opinions.features, job, places), title)


def final_evidence(job: Job) -> Evidence:
    return opinions.gathered(
        job, "harvested.json" if "harvest" in job.plan and job.has("harvested.json") else None
    )


def _fused(
    job: Job, found: Dataset, evidence: Evidence, features: Callable[[Dataset], dict[str, Array]]
) -> Dataset:
    """The novel detections are made anew from the regions. Base detections are untouched."""
    labels = found.labels(job.novel)
    places = fusion.regions(found, labels)
    novel = fusion.fuse(
        places, evidence.belief(**features(found.with_boxes(places.boxes))), evidence.strength
    )
    base = without_weak(job, found.where(~found.is_of(job.novel))).boxes
    boxes = Boxes.join([base, novel.but(label=labels[novel.label], notes=None)])
    return found.with_boxes(boxes[np.lexsort((-boxes.score, boxes.image))])


def _rescores(job: Job, found: Dataset) -> bool:
    knows_novel = bool(job.novel) and set(job.novel) <= set(found.names)
    return knows_novel and (fuses(job) or job.config.rescore == "filter")


def rescored(job: Job, found: Dataset, name: str) -> Dataset:
    if not _rescores(job, found):
        return without_weak(job, found)
    if fuses(job):
        return _fused(job, found, final_evidence(job), lambda places: second_opinions(job, places, name))
    inputs, title = [job.config.clip, job.novel, _identity(job, found)], "filter (CLIP)"
    features = job.cached(f"{name}-clip", inputs, lambda: {"features": clip_features(job, found)}, title)
    return clip_filter(job, found, features["features"])


class Pipeline:
    """`detected`, then `rescored`, for pictures seen once: the models stay loaded and nothing is cached."""

    def __init__(self, job: Job) -> None:
        self.job, self.pcb = job, calibration(job)
        self.detector = detectors.detector(job, detectors.final_model(job), named=False, weak=fuses(job))

    @cached_property
    def evidence(self) -> Evidence:
        return final_evidence(self.job)

    def __call__(self, pictures: Sequence[Picture], load: Loader = images.load) -> Dataset:
        job, detector = self.job, self.detector
        boxes = detector.detect(pictures, load)
        found = Dataset(
            list(pictures), numbered(detector.classes, first=0), boxes, {"threshold": detector.threshold}
        )
        found = self.pcb.apply(found, load) if self.pcb else found
        if not _rescores(job, found):
            return without_weak(job, found)
        if fuses(job):
            return _fused(job, found, self.evidence, partial(opinions.features, job, load=load))
        return clip_filter(job, found, clip_features(job, found, load))
