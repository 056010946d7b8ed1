"""`train`: the base detector, the few-shot fine-tune, and the fine-tune on what the recipe added."""

import logging
from importlib import import_module
from pathlib import Path
from typing import Any

from fsod_aug.data.errors import UserError
from fsod_aug.stages import detectors, preflight
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job
from fsod_aug.stages.schedules import added_files, head_start, on_harvest, origin, overrides, schedule_for

log = logging.getLogger(__name__)


def _title(job: Job, model: str) -> str:
    if on_harvest(job, model):
        return "fine-tune on the harvest"
    again = "fine-tune with composites" if "paste" in job.plan else "second fine-tune"
    return {"base": "base detector", "finetune": "fine-tune"}.get(model, again)


def step(job: Job, model: str) -> Step:
    """The inputs are what the user chose. A release with another default schedule leaves old models valid."""
    config, method = job.config, job.config.method
    inputs: list[Any] = [
        method.affine,
        method.twin,
        config.schedule,
        config.benchmark.name,
        overrides(job, model),
    ]
    schedules = [schedule_for(job, model)]
    if model == "base":
        pretrained, datasets = config.detector.pretrained, ["base.json"]
        inputs += [config.base_seed, detectors.config_files(detectors.config_path(job))]
        inputs += [Path(pretrained) if pretrained and Path(pretrained).is_file() else pretrained]
    else:
        datasets = ["shots.json", *added_files(job, model), *["base.json"] * (method.protocol == "with_base")]
        inputs += [config.seed, job.file("base.json"), detectors.model_inputs(job, origin(job, model))]
        inputs += [method.name, method.schedules, method.protocol, method.classifier, head_start(job)]
        schedules += [schedule_for(job, "novel")] if head_start(job) == "combine" else []
    return Step(
        model,
        [inputs, [job.file(name) for name in datasets]],
        lambda work: import_module("fsod_aug.stages.fitting").fit(job, model, work),
        shared=True,
        title=f"train {model}: {_title(job, model)}",
        circumstances=[job.numerics, schedules, [job.pixels(job.read(name).images) for name in datasets]],
        files=(f"model_{model}.pth",),
    )


def valid_model(job: Job) -> str:
    """The final model, provided that these settings and this folder's files made it."""
    model, trainings = detectors.final_model(job), detectors.trainings(job)
    for earlier in trainings[: trainings.index(model) + 1] if model in trainings else ():
        if not job.folder.is_valid(step(job, earlier)):
            raise UserError(
                f"{job.folder / f'model_{earlier}.pth'}: trained on other data or settings than these. "
                "Run `train` again, or give it as detector.weights with another out=."
            )
    return model


def main(job: Job) -> None:
    if job.config.stage == "base" and job.config.detector.weights:
        raise UserError("stage=base trains a detector from ImageNet weights; leave detector.weights out.")
    job.file("shots.json")
    for model in [job.config.stage] if job.config.stage else detectors.trainings(job):
        if on_harvest(job, model):
            import_module("fsod_aug.stages.harvest").main(job)
        chosen = step(job, model)
        if job.config.stage or not job.folder.is_current(chosen):
            preflight.before_training(job, model)
            job.folder.ensure(chosen)
            job.store_keys()
            return
    log.info("train: every training of this recipe is up to date, skipped")
