"""Batched detection. Each image is padded as it would be alone, so batches do not change results."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from detectron2.data.transforms import ResizeShortestEdge
from PIL import Image

from fsod_aug.data import geometry, images
from fsod_aug.data.dataset import Boxes, Picture
from fsod_aug.detector.model import FewShotRCNN, Size, through
from fsod_aug.runtime import processes
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.progress import progress
from fsod_aug.runtime.threads import chunks, infer

BATCH_PIXELS = {"cpu": 800_000, "cuda": 6_000_000}


def resized(size_wh: tuple[int, int], short_side: int, long_limit: int) -> Size:
    width, height = size_wh
    if short_side == 0:  # Detectron2's way to say "do not resize"
        return height, width
    height, width = ResizeShortestEdge.get_output_shape(height, width, short_side, long_limit)
    return max(height, 1), max(width, 1)


class Detector:
    def __init__(self, model: FewShotRCNN, compute: Compute, floor: float | None = None) -> None:
        """`floor` lets detections below the config's score threshold through."""
        self.model = model.to(compute.device).eval().requires_grad_(False)
        self.compute = compute
        self.classes = model.classes
        self.threshold: float = model.cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST
        model.roi_heads.box_predictor.test_score_thresh = min(self.threshold, floor or 1)

    def _input_size(self, size_wh: tuple[int, int]) -> Size:
        return resized(size_wh, self.model.cfg.INPUT.MIN_SIZE_TEST, self.model.cfg.INPUT.MAX_SIZE_TEST)

    @torch.no_grad()
    def _forward(self, photos: Sequence[Image.Image]) -> list[Boxes]:
        model = self.model
        sizes = [self._input_size(photo.size) for photo in photos]
        inputs = [
            p.resize(size[::-1], Image.Resampling.BILINEAR) for p, size in zip(photos, sizes, strict=True)
        ]
        with self.compute.autocast():
            features = model.backbone(model.batch(inputs, self.compute))
            proposals = model.propose(model.rpn_inputs(features), sizes)
            pooled = model.pool(features, [each.proposal_boxes for each in proposals])
            prediction = model.predict(through(model.head_steps(), pooled))
        found, _ = model.roi_heads.box_predictor.inference((prediction.logits, prediction.deltas), proposals)
        results = []
        for photo, size, instances in zip(photos, sizes, found, strict=True):
            instances = instances.to("cpu")
            scale = np.tile(np.divide(photo.size, size[::-1]), 2)
            xyxy = geometry.clip(instances.pred_boxes.tensor.numpy() * scale, photo.size).round(3)
            score = instances.scores.double().numpy().round(6)
            results.append(
                Boxes.of(0, instances.pred_classes.numpy(), xyxy, score=score)[geometry.has_size(xyxy)]
            )
        return results

    def detect(
        self,
        pictures: Sequence[Picture],
        load: Callable[[Picture], Image.Image] = images.load,
        quiet: bool = False,
    ) -> Boxes:
        """Labels are positions in `self.classes`. Under torchrun the processes share the batches."""
        by_shape = defaultdict(list)
        for index, picture in enumerate(pictures):
            by_shape[self.model.padded(self._input_size(picture.size))].append(index)
        pixels = BATCH_PIXELS.get(self.compute.device.type, 0)
        batches = [b for (h, w), same in by_shape.items() for b in chunks(same, max(pixels // (h * w), 1))]
        batches = batches[processes.rank() :: processes.count()]

        def run(batch: list[int]) -> Boxes:
            found = self._forward([load(pictures[index]) for index in batch])
            return Boxes.join(boxes.but(image=index) for index, boxes in zip(batch, found, strict=True))

        results = infer(run, batches)
        own = Boxes.join(results if quiet else progress(results, "detect", len(batches), unit="batch"))
        everyone = Boxes.join(processes.gather(own))
        return everyone[np.argsort(everyone.image, kind="stable")]
