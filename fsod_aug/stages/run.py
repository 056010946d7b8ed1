"""`run`: the recipe's stages in order."""

import logging
from importlib import import_module
from typing import Any

from fsod_aug.data.errors import UserError
from fsod_aug.stages import detections, detectors, eval, preflight, split, train
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job

log = logging.getLogger(__name__)


def _check_models(job: Job) -> None:
    """Load what later stages need now, so that a missing download does not stop a run halfway."""
    config = job.config
    needs_clip = (
        config.rescore != "none" or "generate" in job.plan or ("mine" in job.plan and config.screen != "none")
    )
    if needs_clip:
        job.folder.ensure(Step("check-clip", config.clip, lambda _: job.clip and None))
    if pcb := detections.calibration(job):
        pcb.ensure()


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
    train.schedule_for(job, "finetune")
    preflight.before_training(job, trainings[0])
    if "paste" in job.plan:
        scans_all = config.mine.scan == "all" or "generate" in job.plan
        preflight.require_images(
            job, "backgrounds", job.backgrounds().images[: None if scans_all else config.mine.cap]
        )
    _check_models(job)
    for stage in trainings[:1] * (trainings[0] == "base") + job.plan:
        if stage in trainings:
            job.folder.ensure(train.step(job, stage))
        else:
            import_module(f"fsod_aug.stages.{stage}").main(job)
    if detections.fuses(job):
        detections.final_opinions(job)  # now, so that `predict` needs nothing outside the run folder
    metrics = eval.main(job) if config.data.test else None
    if config.report.enabled:
        import_module("fsod_aug.stages.report").main(job)
    log.info(f"Model: {detectors.model_file(job, trainings[-1])}")
    return metrics
