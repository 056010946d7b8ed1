"""`demo`: every stage, for real, on a dataset that it draws itself."""

import logging
from typing import Any

from fsod_aug.data.toy import NOVEL, draw_dataset
from fsod_aug.stages import run
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job

log = logging.getLogger(__name__)

KEYS = (
    "out=runs/demo",
    "recipe=combined",
    "recipe.stages=[generate,finetune,harvest,mine,select,paste,augmented]",
    "rescore=fuse",
    "harvest.rounds=1",
    "harvest.regions=60",
    "retrain.steps=200",
    "data.train=${out}/data/train.json",
    "data.test=${out}/data/test.json",
    f"data.novel=[{','.join(NOVEL)}]",
    "synthetic.images=${out}/data/pictures",
    "synthetic.per_class=5",
    "detector.config=demo",
    "base.steps=200",
    "base.lr=0.0005",
    "mine.threshold=0.3",
)


def main(job: Job) -> dict[str, Any] | None:
    job.folder.ensure(Step("demo", [], lambda work: draw_dataset(work / "data"), title="draw a toy dataset"))
    metrics = run.main(job)
    log.info(f"Pictures: {job.folder / 'pasted'}")
    return metrics
