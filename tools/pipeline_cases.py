"""Whole stages. Their baselines would take hours, so each is a measured rate times the work to do."""

import math
import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np
import stock
from data_cases import stock_voc
from harness import NOVEL, Bench, Case, Timing, timed
from network_cases import labelled_boxes

from fsod_aug import api
from fsod_aug.compose import overrides_of
from fsod_aug.data.coco import read_coco, write_coco
from fsod_aug.data.dataset import Dataset
from fsod_aug.data.files import read_json
from fsod_aug.data.shots import base_set

VOC0712, BACKGROUNDS = 16_551, 15
STEPS, BATCH = 4000, 16  # TFA's published schedule at 1 shot
PUBLISHED = {"steps": STEPS, "batch": BATCH, "group": 2, "optimizer": "sgd", "lr": 0.001, "rois": 0}
TFA = {"method": "tfa", "data.shots": 1, "train": PUBLISHED | {"decay": "step", "decay_at": [3500]}}
THRESHOLDS = ("0.05", "0.1", "0.2", "0.3", "0.4")


def _stock_scan(bench: Bench, images: int) -> float:
    """The detector on every image, then CLIP on no more crops than the backgrounds that are kept."""
    paths = [picture.path for picture in bench.dataset("trainval").images[:60]]
    crops = BACKGROUNDS * stock.clip_crop(bench, labelled_boxes(bench, BACKGROUNDS))
    return images * stock.detect(bench, bench.detector, paths)[0] + crops


def _stock_tfa(bench: Bench) -> Timing:
    shots = bench.dataset("trainval").take(range(20))
    return Timing(STEPS * stock.train_step(bench, shots, ["predictor"], BATCH, 6), "from 6 steps")


def _our_tfa(bench: Bench) -> Timing:
    api.split(keys := bench.keys("tfa") | TFA | {"recipe": "baseline"})
    return Timing(timed(lambda: api.train(keys)))


def _mining_keys(bench: Bench, times: int) -> dict[str, Any]:
    """At this threshold some class has no false positives, which is the slowest case."""
    keys = bench.keys(f"mine-{times}") | {"recipe": "cnpb", "method": "tfa", "mine.threshold": 0.99}
    labels = [bench.scratch / "novel.json", bench.scratch / f"base-{times}.json"]
    return keys | {"data.train": labels, "data.shot_files": None, "data.shots": 1, "train.steps": 100}


def _prepare_mining(times: int, bench: Bench) -> Timing:
    """The base set repeated under other names, and a detector fine-tuned beside it."""
    train, parts, keys = bench.dataset("trainval"), [], _mining_keys(bench, times)
    base = base_set(train, NOVEL)
    for number in range(math.ceil(times * VOC0712 / len(base.images))):
        (bench.scratch / (folder := f"copy-{times}-{number}")).symlink_to(base.images[0].root)
        renamed = [p.but(root=str(bench.scratch), file_name=f"{folder}/{p.file_name}") for p in base.images]
        parts.append(Dataset(renamed, base.categories, base.boxes))
    write_coco(keys["data.train"][0], train.where(train.is_of(NOVEL)).labelled())
    write_coco(keys["data.train"][1], Dataset.join(parts).take(np.arange(times * VOC0712)))
    api.split(keys), api.train(keys)
    return Timing(0)


def _stock_mining(times: int, bench: Bench) -> Timing:
    return Timing(_stock_scan(bench, times * VOC0712), "from 60 images")


def _our_mining(times: int, bench: Bench) -> Timing:
    keys = _mining_keys(bench, times)
    seconds = timed(lambda: (api.mine(keys), api.select(keys)))
    return Timing(seconds, f"scanned {len(read_coco(keys['out'] / 'mined.json').images)} images")


def _stock_experiment(bench: Bench) -> Timing:
    """Two fine-tunes, a scan of the base set, a test pass and its scoring."""
    images = len(base_set(bench.dataset("trainval"), NOVEL).images) + len(bench.dataset("test").images)
    seconds = 2 * _stock_tfa(bench).seconds + _stock_scan(bench, images) + stock_voc(bench).seconds
    return Timing(seconds, "from the rates of its parts")


def _our_experiment(bench: Bench) -> Timing:
    keys = bench.keys("experiment") | TFA | {"recipe": "cnpb", "data.test": bench.split("test")}
    seconds = timed(lambda: api.run(keys))
    metrics = read_json(bench.scratch / "experiment/metrics.json")
    return Timing(seconds, f"with its report; nAP50 {metrics['nAP50']:.1f}")


def _sweep(values: tuple[str, ...], bench: Bench) -> float:
    write_coco(test := bench.scratch / "sweep.json", bench.dataset("dev").take(range(200)))
    keys = bench.keys(f"sweep-{len(values)}") | {"recipe": "baseline", "rescore": "filter", "data.test": test}
    keys |= {"method": "fsce", "report.enabled": False, "fp_ratio.sample": 0}
    command = [sys.executable, "-m", "fsod_aug", "run", "--multirun", f"filter.threshold={','.join(values)}"]
    return timed(lambda: subprocess.run([*command, *overrides_of(keys)], check=True, capture_output=True))


def _separate_runs(bench: Bench) -> Timing:
    return Timing(len(THRESHOLDS) * _sweep(THRESHOLDS[:1], bench), f"{len(THRESHOLDS)} times one run of ours")


def _our_sweep(bench: Bench) -> Timing:
    return Timing(_sweep(THRESHOLDS, bench))


CASES = {
    "tfa": Case(_stock_tfa, _our_tfa),
    **{
        f"mine-{times}x": Case(
            partial(_stock_mining, times),
            partial(_our_mining, times),
            partial(_prepare_mining, times),
            memory=True,
        )
        for times in (1, 10)
    },
    "experiment": Case(_stock_experiment, _our_experiment, memory=True),
    "sweep": Case(_separate_runs, _our_sweep),
}
