"""What each of a run's trainings starts from, sees and follows."""

from dataclasses import asdict
from typing import Any

from fsod_aug.data.files import read_yaml
from fsod_aug.detector.schedule import Schedule, resolve
from fsod_aug.stages.detectors import CONFIGS
from fsod_aug.stages.job import Job


def added_files(job: Job, model: str) -> list[str]:
    """The files that a few-shot model trains on besides the shots."""
    return {"interim": ["harvested-first.json"], "augmented": job.additions}.get(model, [])


def on_harvest(job: Job, model: str) -> bool:
    return "harvest" in job.plan and model in ("interim", "augmented")


def origin(job: Job, model: str) -> str:
    """The model that a few-shot training starts from."""
    continues = model == "augmented" and "finetune" in job.plan and not on_harvest(job, model)
    return "finetune" if continues else "base"


def head_start(job: Job) -> str:
    config, method = job.config, job.config.method
    published = "combine" if (method.name, config.benchmark.name) == ("tfa", "coco") else "randinit"
    usual = "borrow" if config.schedule == "auto" else published
    return method.start or ("remove" if method.protocol == "novel_only" else usual)


def overrides(job: Job, model: str) -> dict[str, Any]:
    """The fields of a schedule that the user set."""
    config = job.config
    layers = [config.base] if model == "base" else [config.train]
    layers += [config.retrain] if model in ("interim", "augmented") else []
    return {key: value for layer in layers for key, value in asdict(layer).items() if value is not None}


def schedule_for(job: Job, model: str) -> Schedule:
    """`model` is base, novel (the first half of TFA's combine), finetune, interim or augmented."""
    config, method = job.config, job.config.method
    files = (CONFIGS / f"schedules/{name}.yaml" for name in ("common", *method.schedules, "harvest"))
    case = {
        "stage": model if model in ("base", "novel") else "finetune",
        "harvested": model if on_harvest(job, model) else None,
        "schedule": config.schedule,
        "benchmark": config.benchmark.name,
        "method": method.name,
        "shots": job.read("shots.json").info["shots"] if job.has("shots.json") else config.data.shots,
        "seed": config.seed,
        "protocol": method.protocol,
        "classifier": method.classifier,
    }
    return resolve([rule for file in files for rule in read_yaml(file)], case, overrides(job, model))
