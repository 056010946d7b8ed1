"""Detections as `eval`, the FP ratio and `predict` all make them: detector, then PCB, then CLIP."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fsod_aug.augment import fusion
from fsod_aug.augment.rescoring import calibrate, class_means, name_scores
from fsod_aug.augment.screening import rivals
from fsod_aug.data import images
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered
from fsod_aug.data.files import FORMAT_VERSION, read_json, write_json
from fsod_aug.data.geometry import Array
from fsod_aug.stages import detectors
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job, optional_path
from fsod_aug.stages.opinions import Opinions

if TYPE_CHECKING:
    from fsod_aug.models.crops import Loader
    from fsod_aug.models.pcb import RegionClassifier


class Calibration:
    """DeFRCN's PCB, with prototypes of the run's shots."""

    def __init__(self, job: Job) -> None:
        self.job, self.settings = job, job.config.method.pcb
        inputs = [self.settings.network, optional_path(self.settings.weights), job.file("shots.json")]
        job.folder.ensure(Step("prototypes", inputs, self._make, circumstances=job.numerics))
        self.prototypes = np.array(read_json(job.folder / "prototypes.json")["means"])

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
        if job.config.method.pcb.enabled and job.has("shots.json") and job.rescore != "fuse"
        else None
    )


def _clip_features(job: Job, shown: Dataset, load: Loader) -> dict[str, Array]:
    return {"features": job.clip.encode_boxes(shown.images, shown.boxes, load=load).astype(np.float16)}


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
    inputs: list[Any] = [detectors.model_inputs(job, model), job.pixels(dataset.images)]
    title = f"detect: {model} model on {len(dataset.images)} {purpose} images"
    columns = job.cached(name, inputs, partial(_detect, job, model, dataset, weak), title, shared=True)
    classes, info = numbered(columns.pop("classes").tolist()), {"threshold": float(columns.pop("threshold"))}
    found = Dataset(dataset.images, classes, Boxes.of(**columns), info)
    if calibrated and found.is_of(job.novel).any() and (pcb := calibration(job)):
        inputs += [pcb.settings, pcb.prototypes.tobytes()]
        scores = job.cached(
            f"{name}-pcb", inputs, lambda: {"score": pcb.apply(found).boxes.score}, "calibrate (PCB)"
        )
        found = found.with_boxes(found.boxes.but(**scores))
    return found


def without_weak(job: Job, found: Dataset) -> Dataset:
    return (
        found.where(found.boxes.score > found.info.get("threshold", -1)) if job.rescore == "fuse" else found
    )


def final_opinions(job: Job) -> Opinions:
    return Opinions(job, "harvested.json" if "harvest" in job.plan and job.has("harvested.json") else None)


class Rescorer:
    """What `rescore=` does to the novel detections. Base detections are untouched."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @cached_property
    def opinions(self) -> Opinions:
        return final_opinions(self.job)

    def __call__(self, found: Dataset, name: str | None = None, load: Loader = images.load) -> Dataset:
        """With a `name`, the networks' features are cached under it."""
        job, novel = self.job, self.job.novel
        if not (novel and set(novel) <= set(found.names)):
            return without_weak(job, found)
        if job.rescore == "fuse":
            labels = found.labels(novel)
            places = fusion.regions(
                found, labels, fusion.REGION_FLOOR, self.opinions.scenes(found, name, load)
            )
            fused = self.opinions.fuse(found, places, name, load)
            base = without_weak(job, found.where(~found.is_of(novel))).boxes
            score = np.sqrt(fused.score).round(6)  # the same ranking, with right and wrong parting near 0.5
            boxes = Boxes.join([base, fused.but(label=labels[fused.label], score=score, notes=None)])
            return found.with_boxes(boxes[np.lexsort((-boxes.score, boxes.image))])
        if job.rescore != "filter":
            return found
        shown = found.where(found.is_of(novel))
        make = partial(_clip_features, job, shown, load)
        return clip_filter(
            job, found, **job.computed(name and f"{name}-clip", shown, job.config.clip, make, "filter (CLIP)")
        )


class Pipeline:
    """For pictures seen once: the models stay loaded and nothing is cached.

    What the run has stored serves as it is, so that no training image is needed, even after an upgrade.
    """

    def __init__(self, job: Job) -> None:
        job.folder.any_circumstances = True
        self.pcb, self.rescore = calibration(job), Rescorer(job)
        self.detector = detectors.detector(
            job, detectors.final_model(job), named=False, weak=job.rescore == "fuse"
        )

    def __call__(self, pictures: Sequence[Picture], load: Loader = images.load) -> Dataset:
        classes, info = numbered(self.detector.classes, first=0), {"threshold": self.detector.threshold}
        found = Dataset(list(pictures), classes, self.detector.detect(pictures, load), info)
        return self.rescore(self.pcb.apply(found, load) if self.pcb else found, load=load)
