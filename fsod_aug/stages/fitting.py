"""Putting a run's files and settings to the trainer. Importing this loads Detectron2."""

import logging
from dataclasses import replace
from pathlib import Path

from fsod_aug.data.classes import head_order
from fsod_aug.data.errors import UserError
from fsod_aug.detector.checkpoint import save
from fsod_aug.detector.config import read_config
from fsod_aug.detector.extras import KeepRows
from fsod_aug.detector.methods import Trainer
from fsod_aug.detector.model import FewShotRCNN, Parts
from fsod_aug.detector.schedule import Schedule
from fsod_aug.detector.surgery import borrow_regressors, pull_back
from fsod_aug.detector.views import Record, balanced, records_of
from fsod_aug.runtime import processes
from fsod_aug.stages import detectors, schedules
from fsod_aug.stages.job import Job

log = logging.getLogger(__name__)


def _parts(job: Job, schedule: Schedule) -> Parts:
    method = job.config.method
    return Parts(method.classifier == "cosine", schedule.contrast_weight > 0, method.affine, method.twin)


def _base(job: Job, trainer: Trainer) -> FewShotRCNN:
    base, schedule = job.read("base.json"), schedules.schedule_for(job, "base")
    if not len(base.boxes):
        raise UserError("The training data has no base boxes to train a detector on. Give detector.weights.")
    cfg = read_config(detectors.config_path(job) or Path())
    classes = [name for name in base.names if name not in job.novel]
    return trainer.base(cfg, job.config.detector.pretrained, base, classes, _parts(job, schedule), schedule)


def _records(job: Job, model: str, classes: list[str], merge: bool) -> tuple[list[Record], list[Record], int]:
    """The few records that recur, the many that fill half of each batch if any, and the count that sets the steps."""
    shots = job.read("shots.json")
    own = records_of(shots, classes, merge)
    added = [
        record for name in schedules.added_files(job, model) for record in records_of(job.read(name), classes)
    ]
    if schedules.on_harvest(job, model):
        labels = [classes.index(name) for name in job.novel]
        return balanced(added, labels), [r for r in added if not set(labels) & set(r.label)], len(own)
    # A second fine-tune repeats the first one's schedule, so that "+ft" is its control.
    count = len(own) + (len(added) if schedules.origin(job, model) == "base" else 0)
    many = records_of(job.read("base.json"), classes) if job.config.method.protocol == "with_base" else []
    return (
        (records_of(shots.where(shots.is_of(job.novel)), classes, merge) if many else own) + added,
        many,
        count,
    )


def _few_shot(job: Job, name: str, trainer: Trainer) -> FewShotRCNN:
    shots, novel, origin = job.read("shots.json"), job.novel, schedules.origin(job, name)
    source, schedule = detectors.checkpoint(job, origin), schedules.schedule_for(job, name)
    if not source.classes:
        log.info(
            f"  its {source.class_count} classes have no names (detector.classes), so the head starts fresh"
        )
    known, parts = source.classes or [], _parts(job, schedule)
    old = known + [other for other in shots.names if other not in known + novel]
    classes = head_order(
        [] if job.config.method.protocol == "novel_only" else old, novel, job.config.benchmark.name
    )
    start = schedules.head_start(job) if origin == "base" else "randinit"
    # Classes that the data cannot rehearse survive only if nothing that they rest on moves.
    kept = [other for other in classes if other in known and other not in novel and start != "remove"]
    rehearsed = shots.names if len(job.read("base.json").boxes) else []
    if guarded := not set(kept) <= set(rehearsed):
        log.info("  the data lacks some of the detector's classes, so only the new rows of its head train")
        schedule = replace(schedule, trainable=["predictor"], dropout=0, contrast_weight=0, distill_from=-1)
        parts = source.parts
    model = trainer.grown(source, classes, parts, keep_head=start != "remove")
    if start == "borrow":
        borrow_regressors(model, known)
    if start == "combine":
        trainer.combine(model, source, shots, novel, schedules.schedule_for(job, "novel"))
    few, many, count = _records(job, name, classes, schedule.merge_shots)
    extras = [KeepRows(model.to(job.compute.device), kept)] if guarded else []
    before = (
        {key: value.clone() for key, value in model.state_dict().items()}
        if schedule.pull_back and kept
        else None
    )
    trainer.fit(name, model, schedule, schedule.length(count), few, many, novel, extras)
    if before:
        pull_back(model, before, schedule.pull_back, kept)
    return model


def fit(job: Job, name: str, work: Path) -> None:
    config = job.config
    seed = config.base_seed if name == "base" else config.seed  # so that all shot seeds share one base model
    trainer = Trainer(
        job.compute, seed, work, job.folder / "tensorboard", config.cache_gb * 1e9, config.save_seconds
    )
    model = _base(job, trainer) if name == "base" else _few_shot(job, name, trainer)
    if processes.rank() == 0:
        save(model, work / f"model_{name}.pth")
