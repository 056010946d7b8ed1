"""`eval`: detections.json, metrics.json and the closing table."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fsod_aug.config import Config, leaves
from fsod_aug.data.dataset import Dataset
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import FORMAT_VERSION, read_json, write_json
from fsod_aug.data.results import read_results, write_results
from fsod_aug.metrics.fp_ratio import fp_ratio
from fsod_aug.metrics.scores import score
from fsod_aug.report.console import closing_table
from fsod_aug.stages import detections, detectors, train
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job, labels_digest

log = logging.getLogger(__name__)

FILES = ("metrics.json", "detections.json", "test.json")
NOT_SETTINGS = (
    *("out", "reuse", "label", "seed", "stage", "device", "cache_gb", "save_seconds", "data", "benchmark"),
    *("detections", "images", "draw", "draw_above", "fp_ratio", "report", "export", "table"),
)


def metric_of(job: Job) -> str:
    return job.config.metric or job.test.info["metric"]


def scores_of(job: Job, found: Dataset) -> dict[str, Any]:
    return score(job.test, found.with_categories(job.test.categories).boxes, metric_of(job), job.novel)


def _fp_ratios(job: Job, final: str) -> dict[str, Any]:
    """For each few-shot model up to the final one, on one seeded sample of base images."""
    trained = [model for model in detectors.trainings(job) if model != "base"]
    if final not in trained or job.config.fp_ratio.sample == 0 or not (pool := job.backgrounds()).images:
        return {}
    sample = pool.take(range(len(pool.images))[: job.config.fp_ratio.sample])
    ratios = {}
    for model in trained[: trained.index(final) + 1]:
        found = detections.detected(job, model, sample, "base", calibrated=False)
        found = found.where(found.is_of(job.novel) & (found.boxes.score > job.config.mine.threshold))
        views = {model: found}
        if model == final and job.rescore == "filter":
            views["rescored"] = detections.Rescorer(job)(found, f"base-{model}")
        for name, view in views.items():
            flagged = np.unique(view.boxes.image[view.boxes.score > job.config.mine.threshold])
            ratios[name] = fp_ratio(len(flagged), len(sample.images), len(pool.images))
    return ratios


def _setting(job: Job, model: str) -> dict[str, Any]:
    """What must stand beside a result for it to be compared with another."""
    config = replace(job.config, rescore=job.rescore)
    setting: dict[str, Any] = {"metric": metric_of(job), "model": model, "rescore": config.rescore}
    setting |= {"novel": job.novel, "test_images": len(job.test.images), "label": config.label}
    # What tells runs apart in a table: every setting that is not at the schema's default.
    defaults = {key: value for key, value, _ in leaves(Config())}
    setting["keys"] = {
        key: Path(value).name if rules.get("path") and isinstance(value, str) else value
        for key, value, rules in leaves(config)
        if value != defaults[key] and key.split(".")[0] not in NOT_SETTINGS
    }
    if model in ("finetune", "augmented"):
        shots = job.read("shots.json").info
        setting |= {
            "recipe": config.recipe.name,
            "method": config.method.name,
            "protocol": config.method.protocol,
        }
        setting |= {"benchmark": config.benchmark.name, "schedule": config.schedule, "seed": shots["seed"]}
        setting |= {"shots": shots["shots"], "shots_used": shots["counts"]}
    return setting


def main(job: Job) -> dict[str, Any]:
    config, test = job.config, job.test
    if not job.has("shots.json"):
        test.labels(job.novel)
    if config.detections:
        model, raw, ratios = "file", read_results(Path(config.detections), test), {}
    else:
        model = train.valid_model(job)
        raw, ratios = (
            detections.detected(job, model, test, "test", weak=job.rescore == "fuse"),
            _fp_ratios(job, model),
        )
        if not set(raw.names) & set(test.names):
            raise UserError(f"{test.info['source']}: has none of the detector's classes.")
    found, setting = detections.Rescorer(job)(raw, f"test-{model}"), _setting(job, model)

    def make(work: Path) -> None:
        metrics = scores_of(job, found) | {"setting": setting, "fp_ratio": ratios}
        if job.rescore != "none":
            metrics["without_rescoring"] = scores_of(job, detections.without_weak(job, raw))
        write_json(work / "metrics.json", metrics | {"format_version": FORMAT_VERSION}, pretty=True)
        write_results(work / "detections.json", found.with_categories(test.categories))
        job.write(work, "test.json", test, novel=job.novel)

    contents = [(labels_digest(each), each.boxes.score.tobytes()) for each in (test, raw, found)]
    job.folder.ensure(Step("eval", [setting, ratios, contents], make, title="eval", files=FILES))
    metrics: dict[str, Any] = read_json(job.folder / "metrics.json")
    log.info(f"\n{closing_table(metrics)}\nScores: {job.folder / 'metrics.json'}")
    return metrics
