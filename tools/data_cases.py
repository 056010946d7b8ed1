"""Scoring, splitting and start-up: the work without a network."""

import contextlib
import io
import subprocess
import sys
from functools import partial

import msgspec
import numpy as np
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from harness import Bench, Case, Timing, timed
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fsod_aug import api
from fsod_aug.data.coco import read_coco, write_coco
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered
from fsod_aug.data.files import read_json, write_json
from fsod_aug.data.results import read_results, write_results
from fsod_aug.metrics.scores import score


def _made_up(images: int, boxes: int) -> Dataset:
    """COCO's sizes, with about three classes an image."""
    rng = np.random.default_rng(0)
    image, corner = np.sort(rng.integers(images, size=boxes)), rng.uniform(0, 300, (boxes, 2))
    xyxy = np.hstack([corner, corner + rng.uniform(5, 180, (boxes, 2))]).round(2)
    pictures = [Picture(n + 1, "/", f"{n:012d}.jpg", 640, 480) for n in range(images)]
    return Dataset(
        pictures,
        numbered(f"c{n}" for n in range(80)),
        Boxes.of(image, (image + rng.integers(3, size=boxes)) % 80, xyxy),
    )


def guesses(truth: Dataset, count: int) -> Boxes:
    rng = np.random.default_rng(1)
    near = truth.boxes[np.sort(rng.integers(len(truth.boxes), size=count))]
    wrong = rng.integers(8, size=count) * (rng.random(count) < 0.6)
    xyxy = (near.xyxy + np.tile(rng.normal(0, 12, (count, 2)), 2)).round(2)
    return near.but(
        xyxy=xyxy, label=(near.label + wrong) % len(truth.names), score=rng.random(count).round(5)
    )


def _write_scoring(bench: Bench) -> Timing:
    write_coco(bench.scratch / "truth.json", truth := _made_up(5000, 36000))
    write_results(bench.scratch / "found.json", truth.with_boxes(guesses(truth, 500_000)))
    return Timing(0)


def _pycocotools(bench: Bench) -> Timing:
    results = []

    def work() -> None:
        truth = COCO(bench.scratch / "truth.json")
        results.append(
            evaluation := COCOeval(truth, truth.loadRes(str(bench.scratch / "found.json")), "bbox")
        )
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()

    with contextlib.redirect_stdout(io.StringIO()):
        return Timing(timed(work), f"AP {100 * results[0].stats[0]:.3f}")


def _our_coco(bench: Bench) -> Timing:
    scores = {}

    def work() -> None:
        truth = read_coco(bench.scratch / "truth.json")
        scores.update(score(truth, read_results(bench.scratch / "found.json", truth).boxes, "coco"))

    return Timing(timed(work), f"AP {scores['AP']:.3f}")


def stock_voc(bench: Bench) -> Timing:
    truth = bench.dataset("test")
    found, folder = guesses(truth, 30_000), bench.scratch
    values: list[float] = []

    def work() -> None:
        for label, name in enumerate(truth.names):
            own = found[found.label == label]
            rows = zip(own.image, own.score, own.xyxy + np.array([1, 1, 0, 0]), strict=True)
            lines = (
                f"{truth.images[i].stem} {s:.3f} " + " ".join(f"{v:.1f}" for v in xyxy) for i, s, xyxy in rows
            )
            (folder / f"{name}.txt").write_text("\n".join(lines))
            paths = (
                f"{folder}/{{}}.txt",
                f"{bench.data}/VOC2007/Annotations/{{}}.xml",
                str(bench.split("test")),
            )
            values.extend(voc_eval(*paths, name, level / 100, True)[2] for level in range(50, 100, 5))

    return Timing(timed(work), f"AP {100 * np.mean(values):.3f}")


def _our_voc(bench: Bench) -> Timing:
    found, scores = guesses(bench.dataset("test"), 30_000), {}
    return Timing(
        timed(lambda: scores.update(score(bench.dataset("test"), found, "voc07"))), f"AP {scores['AP']:.3f}"
    )


def _write_large(bench: Bench) -> Timing:
    """With a polygon for each box, which makes the file as large as COCO's."""
    write_coco(path := bench.scratch / "large.json", _made_up(120_000, 900_000))
    content = read_json(path)
    polygon = msgspec.Raw(
        msgspec.json.encode([np.random.default_rng(0).uniform(0, 480, 54).round(2).tolist()])
    )
    write_json(
        path, content | {"annotations": [row | {"segmentation": polygon} for row in content["annotations"]]}
    )
    return Timing(0)


def _load_large(bench: Bench) -> Timing:
    with contextlib.redirect_stdout(io.StringIO()):
        return Timing(timed(lambda: COCO(bench.scratch / "large.json")), "only loads the file")


def _split_large(bench: Bench) -> Timing:
    data = {"train": bench.scratch / "large.json", "novel": [f"c{n}" for n in range(20)], "shots": 30}
    return Timing(timed(lambda: api.split(data=data, out=bench.scratch / "large")))


def _command(arguments: list[str], _: Bench) -> Timing:
    run = partial(subprocess.run, [sys.executable, "-m", "fsod_aug", *arguments], capture_output=True)
    return Timing(min(timed(run) for _ in range(3)))


def _prepare_paste(bench: Bench) -> Timing:
    keys = bench.keys("paste") | {"recipe": "cnpb", "screen": "none", "paste.pairing": "majority"}
    keys |= {"select": {"backgrounds": "random", "per_class": 20}}
    api.split(keys), api.select(keys)
    return Timing(0)


def _paste(bench: Bench) -> Timing:
    command = [sys.executable, "-m", "fsod_aug", "paste", f"out={bench.scratch / 'paste'}"]
    return Timing(timed(lambda: subprocess.check_output(command)), "100 composites, start-up included")


CASES = {
    "score-coco": Case(_pycocotools, _our_coco, _write_scoring),
    "score-voc": Case(stock_voc, _our_voc),
    "split": Case(_load_large, _split_large, _write_large, memory=True),
    "cli-help": Case(None, partial(_command, ["--help"])),
    "cli-mistyped-key": Case(None, partial(_command, ["run", "data.shot=3"])),
    "cli-paste": Case(None, _paste, _prepare_paste),
}
