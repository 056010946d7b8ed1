"""`pytest -m cuda` runs these."""

from functools import partial

import numpy as np
import pytest
from helpers import FP32, cli, read

from fsod_aug.data.formats import read_dataset
from fsod_aug.detector.checkpoint import Checkpoint
from fsod_aug.detector.inference import Detector
from fsod_aug.models.clip import Clip
from fsod_aug.models.dino import Dino
from fsod_aug.runtime.device import Compute

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("architecture", ["fpn", "c4"])
def test_the_gpu_detects_what_the_cpu_does(tiny, toy, architecture):
    config, weights, _ = tiny[architecture]
    pictures = read_dataset([toy / "test.json"]).images
    cpu, gpu = (
        Detector(Checkpoint.read(weights, config).model(), c).detect(pictures)
        for c in (FP32, Compute.choose("cuda", "fp32"))
    )
    assert np.sort(gpu.score)[-20:] == pytest.approx(np.sort(cpu.score)[-20:], abs=0.01)


def test_the_gpu_cuts_and_encodes_crops_as_the_cpu_does(toy):
    test = read_dataset([toy / "test.json"])
    for load in (partial(Clip, "ViT-B-32", "openai"), Dino):
        cpu, gpu = (load(c).encode_boxes(test.images, test.boxes) for c in (FP32, Compute.choose("cuda")))
        assert (cpu * gpu).sum(axis=1).min() > 0.99


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("method", ["tfa", "fsce", "defrcn", "mfdc"])
def test_every_method_runs_in_mixed_precision(keys, stand_ins, tmp_path, method, precision):
    distil = ["train.distill_from=1"] * (method == "mfdc")
    cli("run", *keys, "device=cuda", f"precision={precision}", f"method={method}", *distil, f"out={tmp_path}")
    assert read(tmp_path / "detections.json")
