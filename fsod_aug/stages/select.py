"""`select`: backgrounds from the mined images, and instances from the generated pictures."""

from functools import partial
from pathlib import Path
from typing import Any

from fsod_aug.data.dataset import Dataset
from fsod_aug.stages import backgrounds, instances
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job


def _sources(job: Job) -> tuple[bool, bool]:
    pictures = "generate" in job.plan
    return "mine" in job.plan or not pictures, pictures


def _make(job: Job, work: Path) -> None:
    mined, pictures = _sources(job)
    parts = []
    facts: dict[str, Any] = {}
    if mined:
        chosen, facts = backgrounds.choose(job)
        parts.append(chosen)
    if pictures:
        taken = (picture.id for picture in job.read("base.json").images if isinstance(picture.id, int))
        chosen, facts["pictures"] = instances.choose(job, work, first_id=1 + max(taken, default=0))
        parts.append(chosen)
    job.write(work, "selected.json", Dataset.join(parts), novel=job.novel, **facts)


def main(job: Job) -> None:
    mined, pictures = _sources(job)
    inputs = [job.config.seed, job.config.clip, job.numerics]
    inputs += [backgrounds.inputs(job) if mined else None, instances.inputs(job) if pictures else None]
    job.folder.ensure(Step("select", inputs, partial(_make, job), title="select", files=("selected.json",)))
