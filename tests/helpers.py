"""Small stand-ins that keep the suite quick. The tests in models/ use the real networks."""

import json
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
from detectron2.modeling import build_model

from fsod_aug.cli import main
from fsod_aug.data import images
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered
from fsod_aug.detector.config import read_config
from fsod_aug.models.crops import pixels_of, square_crop
from fsod_aug.runtime.device import Compute
from fsod_aug.stages.detectors import CONFIGS

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
FP32 = Compute(torch.device("cpu"), torch.float32)
TINY = """
MODEL:
  DEVICE: cpu
  PIXEL_STD: [57.0, 57.0, 58.0]
  RESNETS: {STEM_OUT_CHANNELS: 8, WIDTH_PER_GROUP: 4, RES2_OUT_CHANNELS: 8, DEPTH: 50}
  FPN: {OUT_CHANNELS: 16}
  RPN: {PRE_NMS_TOPK_TRAIN: 40, POST_NMS_TOPK_TRAIN: 30, PRE_NMS_TOPK_TEST: 30, POST_NMS_TOPK_TEST: 20}
  ROI_HEADS: {NUM_CLASSES: %d, BATCH_SIZE_PER_IMAGE: 16, SCORE_THRESH_TEST: 0.01}
  ROI_BOX_HEAD: {FC_DIM: 32}
INPUT: {MIN_SIZE_TRAIN: [64, 72], MIN_SIZE_TEST: 64}
TEST: {DETECTIONS_PER_IMAGE: 30}
"""


def stock_detector(folder, architecture="fpn", classes=4):
    """A narrow stock Detectron2 model with random weights: (config path, weights path, model)."""
    folder.mkdir(parents=True, exist_ok=True)
    config, weights = folder / f"{architecture}.yaml", folder / f"{architecture}.pth"
    config.write_text(f"_BASE_: {CONFIGS}/detectors/r101_{architecture}_coco.yaml\n" + TINY % classes)
    torch.manual_seed(0)
    model = build_model(read_config(config))
    for name, value in model.state_dict().items():
        if name.endswith(("norm.weight", "norm.running_var")):
            value.uniform_(0.7, 1.2).mul_(0.3 if "conv3.norm.weight" in name else 1)
        elif name.endswith(("norm.bias", "norm.running_mean")):
            value.normal_(0, 0.1)
        elif name.endswith(("cls_score.weight", "objectness_logits.weight")):
            value.normal_(0, 0.05)
    torch.save({"model": model.state_dict()}, weights)
    return config, weights, model


class Thumbnails:
    """An encoder that knows nothing: crops by their thumbnails, texts by a hash."""

    logit_scale = 10.0

    def encode_texts(self, texts):
        rows = np.array([np.random.default_rng(zlib.crc32(text.encode())).normal(size=48) for text in texts])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def encode_boxes(self, pictures, boxes, margin=0.0, load=images.load):
        crops = [
            square_crop(pixels_of(load(pictures[i]), FP32), xyxy, 4, margin).permute(0, 2, 3, 1)
            for i, xyxy in zip(boxes.image, boxes.xyxy, strict=True)
        ]
        rows = np.array([crop.numpy().ravel() for crop in crops], dtype=float).reshape(-1, 48)
        rows = np.sin(rows / 8 + np.arange(48))  # so that crops of one ground differ
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def patches(self, image, count):
        grid = np.asarray(image.resize((12, 9)), dtype=np.float32) / 255 - 0.7
        return grid.mean(axis=(0, 1)), grid


def cli(*arguments):
    main([str(argument) for argument in arguments])


def shell(*arguments, launcher=(), **options):
    command = [sys.executable, *launcher, "-m", "fsod_aug", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def read(path):
    return json.loads(Path(path).read_text())


def contents(folder):
    """Every output of a run but its logs and its bookkeeping."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    named = {path.relative_to(folder).as_posix(): path for path in files}
    return {n: p.read_bytes() for n, p in named.items() if not n.startswith((".fsod-aug", "tensorboard"))}


def tensors(path):
    return torch.load(path, weights_only=True)["model"]


def random_boxes(rng, count, size=(200, 150)):
    corners = rng.integers(0, np.subtract(size, 8), (count, 2))
    return np.hstack([corners, rng.integers(corners + 4, size, endpoint=True)]).astype(float)


def random_dataset(rng, pictures=12, boxes=60, names=("ant", "bee", "cow"), root="."):
    listed = [Picture(n + 1, str(root), f"{n + 1:03d}.png", 200, 150) for n in range(pictures)]
    labels = np.arange(boxes) % len(names)
    table = Boxes.of(np.sort(rng.integers(0, pictures, boxes)), labels, random_boxes(rng, boxes))
    return Dataset(listed, numbered(names), table)


def rows(dataset, decimals=2):
    """The boxes, free of ids and order."""
    boxes = dataset.boxes
    return sorted(
        (dataset.images[image].stem, dataset.names[label], *xyxy.round(decimals).tolist())
        for image, label, xyxy in zip(boxes.image, boxes.label, boxes.xyxy, strict=True)
    )
