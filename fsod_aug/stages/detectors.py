"""Which detector a stage means: the user's own, or one that this run trained."""

from __future__ import annotations

import logging
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsod_aug.augment.fusion import FLOOR
from fsod_aug.config import as_list
from fsod_aug.data.classes import PRESETS, head_order
from fsod_aug.data.errors import UserError, listing
from fsod_aug.data.files import read_lines, read_yaml
from fsod_aug.stages.job import Job, optional_path

if TYPE_CHECKING:
    from fsod_aug.detector.checkpoint import Checkpoint
    from fsod_aug.detector.inference import Detector

log = logging.getLogger(__name__)

CONFIGS = Path(str(resources.files("fsod_aug.configs")))


def config_path(job: Job) -> Path | None:
    """`detector.config` is a file or the name of one of ours. None: the checkpoint's own."""
    config = job.config
    name = config.detector.config
    if not name and config.benchmark.name:
        name = f"r101_{config.method.architecture}_{config.benchmark.name.rstrip('123')}"
    if not name and not config.detector.weights:
        name = "r50_fpn"
    ours = CONFIGS / "detectors" / f"{name}.yaml"
    return ours if name and "/" not in name and ours.is_file() else optional_path(name)


def config_files(path: Path | None) -> list[Path]:
    """A Detectron2 config and those that it builds on."""
    chain: list[Path] = []
    while path and path.suffix != ".py" and path.resolve() not in chain:
        chain.append(path.resolve())
        content = read_yaml(path)
        parent = content.get("_BASE_") if isinstance(content, dict) else None
        path = (
            path.parent / Path(parent).expanduser()
            if isinstance(parent, str) and "://" not in parent
            else None
        )
    return chain


def model_file(job: Job, model: str) -> Path:
    weights = optional_path(job.config.detector.weights)
    return weights if model == "base" and weights else job.file(f"model_{model}.pth")


def _given_classes(job: Job) -> list[str]:
    classes = job.config.detector.classes
    if isinstance(classes, str) and (classes in PRESETS or Path(classes).is_file()):
        return PRESETS.get(classes) or read_lines(Path(classes))
    return as_list(classes)


def _likely_classes(job: Job) -> list[list[str]]:
    """What a head without names may be, by the dataset's order."""
    config = job.config
    if not (job.has("shots.json") or config.data.test or config.data.train):
        return []
    names = (
        job.read("shots.json") if job.has("shots.json") else job.test if config.data.test else job.train
    ).names
    base, novel = (
        [name for name in names if name not in job.novel],
        [name for name in names if name in job.novel],
    )
    return [base, head_order(base, novel, config.benchmark.name), novel] if config.benchmark.name else [base]


def model_inputs(job: Job, model: str) -> list[Any]:
    if model == "base" and job.config.detector.weights:
        return [
            model_file(job, model),
            config_files(config_path(job)),
            _given_classes(job) or _likely_classes(job),
        ]
    return [model_file(job, model)]


def checkpoint(job: Job, model: str, *, quiet: bool = False) -> Checkpoint:
    """Its classes stay None when nothing tells their names."""
    from fsod_aug.detector.checkpoint import Checkpoint

    if model != "base" or not job.config.detector.weights:
        return Checkpoint.read(model_file(job, model))
    found = Checkpoint.read(model_file(job, model), config_path(job))
    if given := _given_classes(job):
        return found.named(given)
    for names in [] if found.classes else _likely_classes(job):
        if len(names) == found.class_count:
            if not quiet:
                mapping = listing((f"{index} {name}" for index, name in enumerate(names)), 100)
                log.info(f"  taking the detector's classes to be (set detector.classes if not): {mapping}")
            return found.named(names)
    return found


def detector(job: Job, model: str, *, named: bool = True, weak: bool = False) -> Detector:
    from fsod_aug.detector.inference import Detector

    found = checkpoint(job, model)
    if named and not found.classes:
        raise UserError(
            f"{found.path}: has {found.class_count} classes, unlike the dataset. Set detector.classes."
        )
    return Detector(found.model(), job.compute, FLOOR if weak else None)


def trainings(job: Job) -> list[str]:
    """The models that this run trains, in order."""
    own = [stage for stage in job.plan if stage in ("finetune", "augmented")]
    return own if job.config.detector.weights else ["base", *own]


def final_model(job: Job) -> str:
    """`stage=`, or else the last one that the run has trained, or else the user's detector."""
    trained = [model for model in trainings(job) if job.has(f"model_{model}.pth")]
    if not (job.config.stage or trained or job.config.detector.weights):
        raise UserError(
            f"{job.folder.root}: holds no trained model. Give out= of a run, or detector.weights."
        )
    return job.config.stage or (trained[-1] if trained else "base")
