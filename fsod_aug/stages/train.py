"""`train`: the base detector, the few-shot fine-tune, and the fine-tune with composites."""

from __future__ import annotations

import logging
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsod_aug.data.classes import head_order
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import read_yaml
from fsod_aug.detector.schedule import Schedule, resolve
from fsod_aug.runtime import processes
from fsod_aug.stages import detectors, preflight
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job

if TYPE_CHECKING:
    from fsod_aug.detector.methods import Trainer
    from fsod_aug.detector.model import FewShotRCNN, Parts

log = logging.getLogger(__name__)

TITLES = {
    "interim": "fine-tune on the first harvest",
    "base": "base detector",
    "finetune": "fine-tune",
    "augmented": "fine-tune with composites",
}


def _harvest_for(job: Job, model: str | None) -> str | None:
    """The file of model-labelled images that a model trains on."""
    files = {"interim": "harvested-first.json", "augmented": "harvested.json"}
    return files.get(model or "") if "harvest" in job.plan else None


def _added(job: Job, model: str) -> list[str]:
    """The files that a few-shot model trains on besides the shots."""
    return {"interim": ["harvested-first.json"], "augmented": job.additions}.get(model, [])


def schedule_for(job: Job, stage: str, model: str | None = None) -> Schedule:
    config, method = job.config, job.config.method
    rules = [
        r
        for name in ("common", *method.schedules, "harvest")
        for r in read_yaml(detectors.CONFIGS / f"schedules/{name}.yaml")
    ]
    case = {
        "stage": stage,
        "harvested": model if _harvest_for(job, model) else None,
        "schedule": config.schedule,
        "benchmark": config.benchmark.name,
        "method": method.name,
        "shots": job.read("shots.json").info["shots"] if job.has("shots.json") else config.data.shots,
        "seed": config.seed,
        "protocol": method.protocol,
        "classifier": method.classifier,
    }
    again = {
        k: v for k, v in asdict(config.retrain).items() if v is not None and model in ("interim", "augmented")
    }
    return resolve(rules, case, asdict(config.base if stage == "base" else config.train) | again)


def head_start(job: Job) -> str:
    method = job.config.method
    published = "combine" if (method.name, job.config.benchmark.name) == ("tfa", "coco") else "randinit"
    usual = "borrow" if job.config.schedule == "auto" else published
    return method.start or ("remove" if method.protocol == "novel_only" else usual)


def _parts(job: Job, schedule: Schedule) -> Parts:
    from fsod_aug.detector.model import Parts

    method = job.config.method
    return Parts(method.classifier == "cosine", schedule.contrast_weight > 0, method.affine, method.twin)


def _base(job: Job, trainer: Trainer) -> FewShotRCNN:
    from fsod_aug.detector.config import read_config

    base, schedule = job.read("base.json"), schedule_for(job, "base")
    if not len(base.boxes):
        raise UserError("The training data has no base boxes to train a detector on. Give detector.weights.")
    cfg = read_config(detectors.config_path(job) or Path())
    classes = [name for name in base.names if name not in job.novel]
    return trainer.base(cfg, job.config.detector.pretrained, base, classes, _parts(job, schedule), schedule)


def _origin(job: Job, stage: str) -> str:
    return (
        "finetune"
        if stage == "augmented" and "finetune" in job.plan and "harvest" not in job.plan
        else "base"
    )


def _few_shot(job: Job, stage: str, trainer: Trainer) -> FewShotRCNN:
    from fsod_aug.detector.methods import only_new_rows
    from fsod_aug.detector.surgery import borrow_regressors
    from fsod_aug.detector.views import balanced, records_of

    shots, novel, protocol = job.read("shots.json"), job.novel, job.config.method.protocol
    schedule, origin = schedule_for(job, "finetune", stage), _origin(job, stage)
    source, parts = detectors.checkpoint(job, origin), _parts(job, schedule)
    if not source.classes:
        log.info(
            f"  the detector's {source.class_count} classes have no names (detector.classes): a fresh head"
        )
    known = source.classes or []
    old = [] if protocol == "novel_only" else known + [n for n in shots.names if n not in known + novel]
    classes = head_order(old, novel, job.config.benchmark.name)
    start = head_start(job) if origin == "base" else "randinit"
    # Classes that the data cannot rehearse survive only if nothing that they rest on moves.
    unrehearsed = set(old) & set(known) - set(novel) - (
        set(shots.names) if len(job.read("base.json").boxes) else set()
    )
    if guarded := bool(unrehearsed) and start != "remove":
        log.info(
            f"  the data lacks {len(unrehearsed)} of the detector's classes, so only the new rows of its head train"
        )
        schedule = replace(schedule, trainable=["predictor"], dropout=0, contrast_weight=0, distill_from=-1)
        parts = source.parts
    model = trainer.grown(source, classes, parts, keep_head=start != "remove")
    if start == "borrow":
        borrow_regressors(model, known)
    if start == "combine":
        trainer.combine(model, source, shots, novel, schedule_for(job, "novel"))
    many = records_of(job.read("base.json"), classes) if protocol == "with_base" and not guarded else []
    few = records_of(shots.where(shots.is_of(novel)) if many else shots, classes, schedule.merge_shots)
    added = (
        records_of(job.read("pasted.json"), classes) if stage == "augmented" and "paste" in job.plan else []
    )
    # A second fine-tune repeats the first one's schedule, so that "+ft" is its control.
    steps = schedule.length(
        len(records_of(shots, classes, schedule.merge_shots)) + len(added) * (origin == "base")
    )
    if harvest := _harvest_for(
        job, stage
    ):  # half of each batch has a novel object, and half replays the rest
        every, labels = records_of(job.read(harvest), classes), [classes.index(name) for name in novel]
        few, many = balanced(every + added, labels), [r for r in every if not set(labels) & set(r.label)]
        added = []
    extras = (
        only_new_rows(model, [name for name in classes if name in novel or name not in known])
        if guarded
        else []
    )
    return trainer.fit(stage, model, schedule, steps, few + added, many, novel, extras)


def _make(job: Job, stage: str, work: Path) -> None:
    from fsod_aug.detector.checkpoint import save
    from fsod_aug.detector.methods import Trainer

    config = job.config
    curves = job.folder / "tensorboard"
    seed = config.base_seed if stage == "base" else config.seed  # so that all shot seeds share one base model
    trainer = Trainer(job.compute, seed, work, curves, config.cache_gb * 1e9, config.save_seconds)
    model = _base(job, trainer) if stage == "base" else _few_shot(job, stage, trainer)
    if processes.rank() == 0:
        save(model, work / f"model_{stage}.pth")


def step(job: Job, stage: str) -> Step:
    config, method = job.config, job.config.method
    inputs: list[Any] = [method.affine, method.twin, job.file("base.json")]
    if stage == "base":
        pretrained, datasets = config.detector.pretrained, ["base.json"]
        inputs += [
            schedule_for(job, "base"),
            config.base_seed,
            detectors.config_files(detectors.config_path(job)),
        ]
        inputs += [Path(pretrained) if pretrained and Path(pretrained).is_file() else pretrained]
    else:
        datasets = ["shots.json", *_added(job, stage), *["base.json"] * (method.protocol == "with_base")]
        inputs += [
            config.seed,
            schedule_for(job, "finetune", stage),
            detectors.model_inputs(job, _origin(job, stage)),
        ]
        inputs += [method.protocol, method.classifier, head_start(job), config.benchmark.name]
        inputs += [schedule_for(job, "novel")] if head_start(job) == "combine" else []
    title = TITLES[stage]
    if stage == "augmented" and "paste" not in job.plan:
        title = "fine-tune on the harvest" if "harvest" in job.plan else "second fine-tune"
    return Step(
        stage,
        [inputs, [job.file(name) for name in datasets]],
        partial(_make, job, stage),
        shared=True,
        title=f"train {stage}: {title}",
        circumstances=[job.numerics, [job.pixels(job.read(name).images) for name in datasets]],
        files=(f"model_{stage}.pth",),
    )


def main(job: Job) -> None:
    if job.config.stage == "base" and job.config.detector.weights:
        raise UserError("stage=base trains a detector from ImageNet weights; leave detector.weights out.")
    job.file("shots.json")
    for stage in [job.config.stage] if job.config.stage else detectors.trainings(job):
        chosen = step(job, stage)
        if job.config.stage or not job.folder.is_current(chosen):
            preflight.before_training(job, stage)
            job.folder.ensure(chosen)
            job.store_keys()
            return
    log.info("train: every training of this recipe is up to date, skipped")
