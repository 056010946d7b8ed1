import numpy as np
import pytest
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from helpers import cli, random_boxes, random_dataset, read
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fsod_aug.data.coco import write_coco
from fsod_aug.data.dataset import Boxes
from fsod_aug.data.formats import read_dataset
from fsod_aug.data.results import write_results
from fsod_aug.data.voc import write_voc
from fsod_aug.metrics.errors import verdicts
from fsod_aug.metrics.fp_ratio import fp_ratio
from fsod_aug.metrics.scores import score


def noisy(truth, rng):
    """Near misses, duplicates, strays and tied scores."""
    near = truth.boxes[rng.integers(len(truth.boxes), size=2 * len(truth.boxes))]
    sides = np.tile(near.xyxy[:, 2:] - near.xyxy[:, :2], 2)
    near = near.but(xyxy=(near.xyxy + sides * rng.normal(0, 0.08, sides.shape)).round(2))
    count = len(near) // 2
    stray = Boxes.of(
        rng.integers(len(truth.images), size=count),
        rng.integers(len(truth.names), size=count),
        random_boxes(rng, count),
    )
    found = Boxes.join([near, stray])
    return found.but(score=rng.random(len(found)).round(2))[np.argsort(found.image, kind="stable")]


def assert_pycocotools_agrees(ours, labels_path, results_path):
    labels = COCO(labels_path)
    labels.dataset.setdefault("info", {})
    theirs = COCOeval(labels, labels.loadRes(str(results_path)), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    for name, value in zip(["AP", "AP50", "AP75", "APs", "APm", "APl"], theirs.stats, strict=False):
        assert ours[name] == (None if value < 0 else pytest.approx(100 * value, abs=1e-3))
    return theirs.eval["precision"][..., 0, -1]


def assert_detectron2_agrees(truth, found, xml, tmp_path, thresholds):
    ours = score(truth, found, "voc07")["per_class"]
    (tmp_path / "list.txt").write_text("\n".join(picture.stem for picture in truth.images))
    for label, name in enumerate(truth.names):
        own = found[found.label == label]
        lines = [
            f"{truth.images[i].stem} {s:.3f} {x0 + 1:.1f} {y0 + 1:.1f} {x1:.1f} {y1:.1f}"
            for i, s, (x0, y0, x1, y1) in zip(own.image, own.score, own.xyxy, strict=True)
        ]
        (tmp_path / f"{name}.txt").write_text("\n".join(lines))
        for key, threshold in thresholds.items():
            theirs = voc_eval(
                f"{tmp_path}/{{}}.txt", f"{xml}/{{}}.xml", f"{tmp_path}/list.txt", name, threshold, True
            )[2]
            assert ours[name][key] == pytest.approx(100 * theirs, abs=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_random_data_scores_as_the_reference_code_does(tmp_path, seed):
    rng = np.random.default_rng(seed)
    truth = random_dataset(rng)
    truth = truth.take(rng.permutation(12))
    flagged, found = rng.random(60) < 0.15, noisy(truth, rng)
    crowds = truth.with_boxes(truth.boxes.but(crowd=flagged))
    write_coco(tmp_path / "labels.json", crowds)
    write_results(tmp_path / "found.json", truth.with_boxes(found))
    ours = score(crowds, found, "coco", ["bee"])
    precision = assert_pycocotools_agrees(ours, tmp_path / "labels.json", tmp_path / "found.json")
    assert ours["nAP"] == pytest.approx(100 * precision[..., 1].mean(), abs=1e-3)
    assert ours["bAP50"] == pytest.approx(100 * precision[0][:, [0, 2]].mean(), abs=1e-3)
    hard = truth.with_boxes(truth.boxes.but(difficult=flagged))
    write_voc(tmp_path / "xml", hard)
    assert_detectron2_agrees(hard, found, tmp_path / "xml", tmp_path, {"AP50": 0.5, "AP75": 0.75})


def test_real_coco_labels(shared, tmp_path):
    truth = read_dataset([labels := shared / "coco80/annotations/instances_val2017.json"])
    write_results(tmp_path / "found.json", truth.with_boxes(noisy(truth, np.random.default_rng(0))))
    cli("eval", f"data.test={labels}", f"detections={tmp_path}/found.json", f"out={tmp_path}/out")
    assert_pycocotools_agrees(read(tmp_path / "out/metrics.json"), labels, tmp_path / "found.json")


@pytest.mark.parametrize("labels", ["coco_a/instances_default.json", "coco_b/instances_v2.json"])
def test_real_detections_with_ids_of_their_own(shared, tmp_path, labels):
    root = shared / "formats"
    cli(
        "eval",
        f"data.test={root / labels}",
        f"detections={root}/detections/coco_dets.json",
        f"out={tmp_path}",
    )
    assert_pycocotools_agrees(
        metrics := read(tmp_path / "metrics.json"), root / labels, tmp_path / "detections.json"
    )
    assert metrics["AP50"] > 50


def test_real_voc_labels(shared, tmp_path):
    truth = read_dataset([shared / "voc07/VOC2007/ImageSets/Main/dev.txt"])
    found = noisy(truth, np.random.default_rng(0))
    assert_detectron2_agrees(truth, found, shared / "voc07/VOC2007/Annotations", tmp_path, {"AP50": 0.5})


@pytest.mark.parametrize("metric", ["coco", "voc07"])
def test_nothing_found_scores_zero_and_nothing_to_find_scores_none(metric):
    truth = random_dataset(np.random.default_rng(0))
    scores = score(truth.where(truth.boxes.label > 0), Boxes.of(), metric, ["ant"])
    assert (scores["bAP50"], scores["nAP50"]) == (0, None)


def test_fp_ratio_has_wilsons_interval():
    assert fp_ratio(10, 100, 10**9)["interval"] == [5.52, 17.44]
    assert fp_ratio(10, 100, 100)["interval"] == [10, 10]


def test_verdicts():
    truth = random_dataset(np.random.default_rng(0)).with_boxes(
        Boxes.of(0, [0, 1], [[0, 0, 10, 10], [50, 50, 60, 60]])
    )
    xyxy = [[0, 0, 10, 10], [0, 0, 10, 9], [50, 50, 60, 60], [5, 0, 15, 10], [90, 90, 99, 99]]
    found, found_at = verdicts(truth, Boxes.of(0, 0, xyxy, score=[0.9, 0.8, 0.7, 0.6, 0.5]))
    assert found == ["right", "a duplicate", "taken from bee", "badly placed", "background"]
    assert found_at.tolist() == [0.9, -np.inf]
