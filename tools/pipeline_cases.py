"""Whole stages. Their baselines would take hours, so each is a measured rate times the work to do."""

import math
from functools import partial

import numpy as np
import stock
from data_cases import stock_voc
from harness import Bench, Case, Timing, timed
from network_cases import labelled_boxes

from fsod_aug import api
from fsod_aug.data.coco import read_coco, write_coco
from fsod_aug.data.dataset import Dataset
from fsod_aug.data.files import read_json

VOC0712 = 16_551
# TFA's published schedule at 1 shot: 4,000 steps of 16 images.
TFA = {
    "method": "tfa",
    "data.shots": 1,
    "train": {"steps": 4000, "batch": 16, "optimizer": "sgd", "lr": 0.001, "rois": 0},
}
QUIET = {"report.enabled": False, "fp_ratio.sample": 0}


def _stock_image(bench: Bench) -> float:
    return stock.detect(bench, bench.detector, [p.path for p in bench.dataset("trainval").images[:60]])[0]


def _stock_tfa(bench: Bench) -> Timing:
    return Timing(
        4000 * stock.train_step(bench, bench.dataset("trainval").take(range(20)), ["predictor"], 16, 5),
        "from 5 steps",
    )


def _our_tfa(bench: Bench) -> Timing:
    api.split(keys := bench.keys("tfa") | TFA | {"recipe": "baseline"})
    return Timing(timed(lambda: api.train(keys)))


def _mining_keys(bench: Bench, times: int) -> dict:
    keys = bench.keys(f"mine-{times}") | {"recipe": "cnpb", "method": "fsce", "mine.threshold": 0.6}
    return keys | {
        "data.train": bench.scratch / f"repeated-{times}.json",
        "data.shot_files": None,
        "train.steps": 100,
    }


def _prepare_mining(times: int, bench: Bench) -> Timing:
    """The base set repeated under other names, and a detector fine-tuned on it."""
    train, parts = bench.dataset("trainval"), []
    for number in range(math.ceil(times * VOC0712 / len(train.images))):
        (bench.scratch / f"copy-{times}-{number}").symlink_to(train.images[0].root)
        renamed = [
            p.but(root=str(bench.scratch), file_name=f"copy-{times}-{number}/{p.file_name}")
            for p in train.images
        ]
        parts.append(Dataset(renamed, train.categories, train.boxes))
    keys = _mining_keys(bench, times)
    write_coco(keys["data.train"], Dataset.join(parts).take(np.arange(times * VOC0712)))
    api.split(keys), api.train(keys)
    return Timing(0)


def _stock_mining(times: int, bench: Bench) -> Timing:
    base = read_coco(bench.scratch / f"mine-{times}/base.json")
    return Timing(len(base.images) * _stock_image(bench), "from 60 images, and without its CLIP")


def _our_mining(times: int, bench: Bench) -> Timing:
    keys = _mining_keys(bench, times)
    seconds = timed(lambda: (api.mine(keys), api.select(keys)))
    return Timing(seconds, f"scanned {len(read_json(keys['out'] / 'mined.json')['images'])} images")


def _stock_experiment(bench: Bench) -> Timing:
    """Two fine-tunes, a scan of the base set, CLIP on the 15 backgrounds kept, a test pass and its scoring."""
    images = len(bench.dataset("test").images) + 1781
    parts = [2 * _stock_tfa(bench).seconds, images * _stock_image(bench), stock_voc(bench, 10_000).seconds]
    return Timing(
        sum(parts) + 15 * stock.clip_crop(bench, labelled_boxes(bench, 15)), "from the rates of its parts"
    )


def _our_experiment(bench: Bench) -> Timing:
    keys: dict = bench.keys("experiment") | TFA | QUIET | {"recipe": "cnpb", "data.test": bench.split("test")}
    return Timing(
        timed(lambda: api.run(keys)), f"nAP50 {read_json(keys['out'] / 'metrics.json')['nAP50']:.1f}"
    )


CASES = {
    "tfa": Case(_stock_tfa, _our_tfa),
    **{
        f"mine-{times}x": Case(
            partial(_stock_mining, times), partial(_our_mining, times), partial(_prepare_mining, times)
        )
        for times in (1, 10)
    },
    "experiment": Case(_stock_experiment, _our_experiment, memory=True),
}
