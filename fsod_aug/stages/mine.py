"""`mine`: the fine-tuned detector's novel detections on base images."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fsod_aug.augment.rescoring import name_scores
from fsod_aug.augment.screening import CHUNK, WEAK, Selection, rivals
from fsod_aug.data.dataset import Boxes, Dataset, numbered
from fsod_aug.data.errors import UserError
from fsod_aug.data.geometry import Array
from fsod_aug.data.results import read_results
from fsod_aug.metrics.fp_ratio import fp_ratio
from fsod_aug.runtime import processes
from fsod_aug.runtime.progress import progress
from fsod_aug.stages import detectors
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job

log = logging.getLogger(__name__)


def selection(job: Job, pool: Dataset, names: Sequence[str], low: float, high: float) -> Selection:
    config, novel = job.config, job.novel

    def judge(boxes: Boxes) -> Array:
        from fsod_aug.models.clip import prompts

        texts = job.clip.encode_texts(prompts(novel if config.screen == "paper" else rivals(names, novel)))
        return name_scores(job.clip.encode_boxes(pool.images, boxes), texts, job.clip.logit_scale)[
            :, : len(novel)
        ]

    quota = config.select.per_class or math.inf
    return Selection(pool.labels(novel).tolist(), quota, low, high, config.screen, judge)


def novel_detections(job: Job, found: Dataset) -> Dataset:
    floor = min(WEAK, job.config.mine.threshold)
    return found.where(found.is_of(job.novel) & (found.boxes.score > floor)).clipped()[0]


def _stops_early(job: Job) -> bool:
    config = job.config
    return config.mine.scan == "quota" and config.select.per_class is not None and not config.detections


def _scan(job: Job, pool: Dataset) -> tuple[Dataset, list[str]]:
    """Detections on as many images as it takes, and every class name that CLIP should know."""
    mine, detector = job.config.mine, detectors.detector(job, "finetune")
    names = job.class_names(detector.classes)

    def detect(start: int, end: int, quiet: bool) -> Boxes:
        boxes = detector.detect(pool.images[start:end], quiet=quiet)
        found = Dataset(pool.images[start:end], numbered(detector.classes), boxes).with_categories(
            pool.categories
        )
        boxes = novel_detections(job, found).boxes
        return boxes.but(image=boxes.image + start)

    if not _stops_early(job):
        return pool.with_boxes(detect(0, len(pool.images), quiet=False)), names
    pool = pool.take(range(len(pool.images))[: mine.cap])
    chosen, parts, end = selection(job, pool, names, mine.threshold, mine.ceiling), [], 0
    for start in progress(range(0, len(pool.images), CHUNK), "mine", unit="chunk"):
        end = min(start + CHUNK, len(pool.images))
        parts.append(detect(start, end, quiet=True))
        if processes.rank() == 0:
            chosen.offer(pool.with_boxes(parts[-1]), start)
        if processes.from_first(not chosen.wanting):
            break
    return pool.with_boxes(Boxes.join(parts)).take(range(end)), names


def _make(job: Job, work: Path) -> None:
    config, pool = job.config, job.backgrounds()
    if not pool.images:
        raise UserError("There are no base images to mine. Give a folder of any pictures as data.unlabelled.")
    if config.detections:
        found, names = (
            novel_detections(job, read_results(Path(config.detections), pool, subset=True)),
            pool.names,
        )
    else:
        found, names = _scan(job, pool)
    boxes, scanned = found.boxes, len(found.images)
    is_candidate = (boxes.score > config.mine.threshold) & (boxes.score <= config.mine.ceiling)
    rest = found.where(~is_candidate)
    rows = np.column_stack([rest.boxes.label, rest.boxes.score, rest.boxes.xyxy])
    pictures = [
        picture.but(
            notes={"other_detections": rows[own].tolist()} if len(own := rest.rows_of(index)) else None
        )
        for index, picture in enumerate(found.images)
    ]
    flagged = len(np.unique(boxes.image[boxes.score > config.mine.threshold]))
    stopped = _stops_early(job) and scanned < min(len(pool.images), config.mine.cap or math.inf)
    ratio = None if stopped else fp_ratio(flagged, scanned, len(pool.images))
    mined = replace(found.where(is_candidate), images=pictures)
    facts = {"threshold": config.mine.threshold, "ceiling": config.mine.ceiling, "stopped_early": stopped}
    job.write(work, "mined.json", mined, novel=job.novel, names=names, fp_ratio=ratio, **facts)
    share = f"; FP ratio {ratio['percent']}%" if ratio else ""
    log.info(f"  {len(mined.boxes)} false positives in {scanned} of {len(pool.images)} base images{share}")


def all_detections(mined: Dataset) -> Dataset:
    """The false positives of a mined.json together with its other novel detections."""
    parts = [mined.boxes]
    for index, picture in enumerate(mined.images):
        if rows := picture.note("other_detections"):
            table = np.array(rows)
            parts.append(Boxes.of(index, table[:, 0], table[:, 2:], score=table[:, 1]))
    boxes = Boxes.join(parts)
    return mined.with_boxes(boxes[np.lexsort((-boxes.score, boxes.image))])


def main(job: Job) -> None:
    config = job.config
    inputs: list[Any] = [config.seed, config.mine, job.file("shots.json"), job.with_pixels("base.json")]
    inputs += (
        [Path(config.detections)]
        if config.detections
        else [job.numerics, detectors.model_file(job, "finetune")]
    )
    inputs += [config.screen, config.select.per_class, config.clip] if _stops_early(job) else []
    job.folder.ensure(Step("mine", inputs, partial(_make, job), True, "mine", files=("mined.json",)))
