"""The four fine-tuning methods, which differ only in their parts and their schedule."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from detectron2.config import CfgNode

from fsod_aug.data.dataset import Dataset
from fsod_aug.detector.checkpoint import Checkpoint
from fsod_aug.detector.contrastive import Contrast
from fsod_aug.detector.distillation import Distillation
from fsod_aug.detector.extras import Extra
from fsod_aug.detector.model import FewShotRCNN, Parts
from fsod_aug.detector.pretrained import from_imagenet
from fsod_aug.detector.schedule import Schedule
from fsod_aug.detector.surgery import copy_rows, grow
from fsod_aug.detector.training import Training
from fsod_aug.detector.views import Record, Stream, records_of
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.draws import Draws

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trainer:
    """What all the trainings of one stage share."""

    compute: Compute
    seed: int
    work: Path | None = None  # for the state of an unfinished training
    curves: Path | None = None
    cache_bytes: float = 2e9
    save_seconds: float = 10

    def fit(
        self,
        name: str,
        model: FewShotRCNN,
        schedule: Schedule,
        steps: int,
        few: list[Record],
        many: list[Record] | None = None,
        novel: Sequence[str] = (),
        extras: Sequence[Extra] = (),
    ) -> FewShotRCNN:
        """With both `few` and `many` records, each fills half of every batch."""
        streams = [
            Stream(records, model.cfg, self.seed, f"{name} {kind}", crop=schedule.crop, recurs=kind == "few")
            for kind, records in (("few", few), ("many", many))
            if records
        ]
        extras = [*extras, *self._extras(model, schedule, novel)]
        count = " + ".join(str(len(stream.records)) for stream in streams)
        log.info(f"  {steps} steps of {schedule.batch} images from {count} records ({self.compute})")
        training = Training(
            model, streams, schedule, steps, extras, self.compute, self.seed, self.cache_bytes
        )
        resume = self.work / f".resume-{name}.pth" if self.work else None
        training.run(resume, self.curves / name if self.curves else None, self.save_seconds)
        return model

    def _extras(self, model: FewShotRCNN, schedule: Schedule, novel: Sequence[str]) -> list[Extra]:
        extras: list[Extra] = []
        if schedule.contrast_weight:
            extras.append(
                Contrast(schedule.contrast_weight, schedule.contrast_iou, schedule.contrast_halve_at)
            )
        if schedule.distill_from >= 0:
            is_novel = [name in novel for name in model.classes]
            width = model.roi_heads.box_predictor.bbox_pred.in_features
            start, distribution = schedule.distill_from, schedule.distill_distribution
            extras.append(Distillation(is_novel, width, self.compute.dtype, start, distribution))
        return extras

    def base(
        self,
        cfg: CfgNode,
        pretrained: str | None,
        data: Dataset,
        classes: list[str],
        parts: Parts,
        schedule: Schedule,
    ) -> FewShotRCNN:
        with Draws(self.seed, "base"):
            model = from_imagenet(cfg, classes, replace(parts, cosine=False, encoder=False), pretrained)
        records = records_of(data, classes)
        return self.fit("base", model, schedule, schedule.length(len(records)), [], records)

    def grown(
        self, base: Checkpoint, classes: list[str], parts: Parts, *, keep_head: bool = True
    ) -> FewShotRCNN:
        with Draws(self.seed, "head"):
            return grow(base, classes, parts, keep_head=keep_head)

    def combine(
        self, model: FewShotRCNN, base: Checkpoint, shots: Dataset, novel: list[str], schedule: Schedule
    ) -> None:
        """TFA's combine: the novel rows come from a linear head trained on the novel shots alone."""
        alone = self.grown(base, novel, Parts(), keep_head=False)
        records = records_of(shots, novel, schedule.merge_shots)
        self.fit("novel", alone, schedule, schedule.length(len(records)), records)
        copy_rows(model, alone.state_dict(), novel, background=False)
