"""`run`: the recipe's stages in order."""

import logging
from importlib import import_module
from typing import Any

from fsod_aug.data.dataset import Picture
from fsod_aug.data.errors import UserError
from fsod_aug.stages import detections, detectors, eval, harvest, preflight, split, train
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job
from fsod_aug.stages.schedules import schedule_for

log = logging.getLogger(__name__)


def _check_models(job: Job) -> None:
    """Load what later stages need now, so that a missing download does not stop a run halfway."""
    config, plan = job.config, job.plan
    weighs = config.rescore == "fuse" or "harvest" in plan
    needed = {
        "clip": weighs
        or config.rescore == "filter"
        or "generate" in plan
        or ("mine" in plan and config.screen != "none"),
        "dino": weighs or ("generate" in plan and config.synthetic.saliency == "dino"),
    }

    def load(_: object) -> None:
        for name in filter(needed.get, needed):
            getattr(job, name)

    job.folder.ensure(Step("check-models", [needed, config.clip], load))
    detections.calibration(job)  # which makes its prototypes


def _images_to_search(job: Job) -> list[Picture]:
    config, plan, pool = job.config, job.plan, job.backgrounds().images
    if "harvest" in plan:
        return harvest.searched(job).images
    if "generate" in plan or ("mine" in plan and config.mine.scan == "all"):
        return pool
    return pool[: config.mine.cap] if "mine" in plan else []


def main(job: Job) -> dict[str, Any] | None:
    config = job.config
    if config.detections or config.stage:
        raise UserError(
            "detections= and stage= are for single stages; `run` trains and scores its own models."
        )
    files, notes = split.divide(job)
    preflight.require_separate_test(job, job.train.images)
    if config.data.test:
        preflight.require_images(job, "test", job.test.images)
    split.commit(job, files, notes)
    if job.plan != config.recipe.stages:
        log.warning(
            "There are no base images to paste onto (see data.unlabelled), so this run only fine-tunes."
        )
    trainings = detectors.trainings(job)
    schedule_for(job, "finetune")  # a setting without a schedule should not wait for base training
    preflight.before_training(job, trainings[0])
    preflight.require_images(job, "searched", _images_to_search(job))
    _check_models(job)
    for stage in ["base", *job.plan] if "base" in trainings else job.plan:
        if stage in trainings:
            job.folder.ensure(train.step(job, stage))
        else:
            import_module(f"fsod_aug.stages.{stage}").main(job)
    if job.rescore == "fuse" and not config.data.test:
        detections.final_opinions(job)  # now, so that `predict` needs nothing outside the run folder
    metrics = eval.main(job) if config.data.test else None
    if config.report.enabled:
        import_module("fsod_aug.stages.report").main(job)
    log.info(f"Model: {detectors.model_file(job, trainings[-1])}")
    return metrics
