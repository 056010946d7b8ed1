"""The baselines: stock libraries in fp32, used as the four methods' own code uses them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor, SimpleTrainer
from detectron2.modeling import build_model
from detectron2.structures import BoxMode
from harness import Bench, timed
from PIL import Image

from fsod_aug.data.dataset import Dataset
from fsod_aug.detector.config import read_config
from fsod_aug.detector.frozen import freeze_all_but


def config(bench: Bench, detector: dict[str, Path]) -> Any:
    cfg = read_config(detector["config"])
    cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = str(detector["weights"]), bench.torch_device
    return cfg


def detect(bench: Bench, detector: dict[str, Path], paths: Sequence[Path]) -> tuple[float, list]:
    """Seconds an image, decoding included, and the detections."""
    predictor = DefaultPredictor(config(bench, detector))
    found: list = []
    predictor(read_image(str(paths[0]), "BGR"))
    seconds = timed(
        lambda: found.extend(predictor(read_image(str(p), "BGR"))["instances"].to("cpu") for p in paths)
    )
    return seconds / len(paths), found


def train_step(bench: Bench, data: Dataset, trainable: Sequence[str], batch: int, steps: int) -> float:
    """Seconds a step on Detectron2's trainer, with the same layers frozen but without a method's extra losses."""
    cfg = config(bench, bench.detector)
    model = build_model(cfg)
    DetectionCheckpointer(model).load(cfg.MODEL.WEIGHTS)
    freeze_all_but(model, trainable)
    records = [
        {
            "file_name": str(picture.path),
            "width": picture.width,
            "height": picture.height,
            "annotations": [
                {"bbox": xyxy, "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0}
                for xyxy in data.boxes_of(i).xyxy.tolist()
            ],
        }
        for i, picture in enumerate(data.images)
    ]
    loader = build_detection_train_loader(
        records, mapper=DatasetMapper(cfg, True), total_batch_size=batch, num_workers=2
    )
    trainer = SimpleTrainer(
        model, loader, torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 1e-5, 0.9)
    )
    trainer.train(0, max(len(records) // batch, 2))
    return timed(lambda: trainer.train(0, steps)) / steps


@torch.no_grad()
def clip_crop(bench: Bench, found: Dataset) -> float:
    """Seconds a crop, one at a time."""
    model, _, preprocess = open_clip.create_model_and_transforms(
        "ViT-B-32-quickgelu", "openai", device=bench.torch_device
    )

    def encode(rows: int) -> None:
        for image, xyxy in zip(found.boxes.image[:rows], found.boxes.xyxy, strict=False):
            crop = preprocess(Image.open(found.images[image].path).crop(xyxy))
            model.encode_image(crop[None].to(bench.torch_device)).cpu()

    model.eval()
    encode(2)
    return timed(lambda: encode(len(found.boxes))) / len(found.boxes)
