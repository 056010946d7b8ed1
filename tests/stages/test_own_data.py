import csv
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from helpers import cli, read, rows, tensors
from PIL import ExifTags, Image

from fsod_aug import api
from fsod_aug.compose import quoted
from fsod_aug.data.coco import read_coco
from fsod_aug.data.files import write_json
from fsod_aug.data.formats import read_dataset
from fsod_aug.data.results import read_results
from fsod_aug.data.toy import BASE, NOVEL

HOSTILE = {"heart": "<script>alert(1)</script>", "star": "../x", "fish": "=1+1"}


def relabelled(toy, folder, change):
    for name in ("train.json", "test.json"):
        change(labels := read(toy / name))
        write_json(folder / name, labels)
    return [f"data.train={folder}/train.json", f"data.test={folder}/test.json", f"data.images={toy}"]


@pytest.fixture(scope="module")
def hostile(keys, toy, stand_ins, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    data = relabelled(
        toy,
        folder,
        lambda labels: [c.update(name=HOSTILE.get(c["name"], c["name"])) for c in labels["categories"]],
    )
    novel = quoted([HOSTILE[name] for name in NOVEL])
    cli(
        "run",
        *keys,
        *data,
        f"data.novel={novel}",
        "select.per_class=15",
        "report.enabled=true",
        "label='=1+1|<b>_%'",
        f"out={folder}/run",
    )
    return folder / "run"


def test_names_stay_text_in_pages_tables_and_paths(hostile):
    page = (hostile / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    assert all(source.startswith("data:image/") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    cli("table", f"out={hostile}")
    cli("export", f"out={hostile}", "export.format=yolo")
    assert list(csv.reader((hostile / "table.csv").open()))[1][0] == "'=1+1|<b>_%"
    assert r"| =1+1\|&lt;b>\_% |" in (hostile / "table.md").read_text()
    assert r"=1+1\textbar{}\textless{}b\textgreater{}\_\% &" in (hostile / "table.tex").read_text()
    assert set(HOSTILE.values()) <= set(read_dataset([hostile / "export/yolo"]).names)
    assert sorted(path.name for path in hostile.parent.iterdir()) == ["run", "test.json", "train.json"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_report_in_a_browser(hostile, tmp_path):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path}/profile"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [
        "--window-size=1200,2400",
        f"--screenshot={tmp_path}/page.png",
    ]
    url = (hostile / "report.html").as_uri()
    page = subprocess.run(
        ["chromium", *flags, "--dump-dom", url], capture_output=True, text=True, timeout=90
    ).stdout
    assert re.findall("<h2>(.*)</h2>", page) == [
        *(
            "Scores",
            "Precision, recall and confusions",
            "FP ratio",
            "The shots",
            "False positives kept as background",
        ),
        *(
            "False positives dropped by the screen",
            "Composites",
            "The most confident wrong detections",
            "The largest objects missed",
        ),
    ]
    assert "<script" not in page and "Before: the base detector" in page
    assert (np.ptp(np.asarray(Image.open(tmp_path / "page.png").convert("RGB")), axis=2) > 20).mean() > 0.05


@pytest.mark.parametrize("rescore", ["none", "filter", "fuse"])
def test_predict_and_the_api_give_evals_detections(run_copy, toy, tmp_path, rescore):
    test = read_coco(toy / "test.json")
    for picture in test.images:
        shutil.copy(picture.path, tmp_path)
    metrics = api.evaluate(out=run_copy, rescore=rescore)
    assert metrics == read(run_copy / "metrics.json")
    (photos := tmp_path / "my photos é").mkdir()
    for path in tmp_path.glob("*.jpg"):
        path.rename(photos / path.name)
    cli("predict", f"out={run_copy}", f"images={photos}", f"rescore={rescore}", "draw_above=0.1")
    scored, predicted = (
        read_results(run_copy / name, test) for name in ("detections.json", "predictions.json")
    )
    assert rows(predicted) == rows(scored) and sorted(predicted.boxes.score) == sorted(scored.boxes.score)
    assert len(list((run_copy / "predictions").glob("*.jpg"))) == 8
    predictor, path = api.Predictor(run_copy, rescore=rescore), test.images[0].path
    for found in predictor.batch([path, Image.open(path), np.asarray(Image.open(path))]):
        assert found.scores == pytest.approx(sorted(scored.boxes_of(0).score, reverse=True), abs=1e-3)


def test_a_bare_detector_predicts_indices(tiny, toy, tmp_path):
    config, weights, _ = tiny["c4"]
    keys = [f"detector.config={config}", f"detector.weights={weights}", f"images={toy}/images/test-001.jpg"]
    cli("predict", *keys, "draw=false", f"out={tmp_path}")
    assert {row["category_id"] for row in read(tmp_path / "predictions.json")} <= {0, 1, 2, 3}
    assert not (tmp_path / "predictions").exists()


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_an_exported_set_stands_alone(run_copy, tmp_path, kind):
    folder = shutil.move(api.export(out=run_copy, export={"format": kind}), tmp_path / "elsewhere")
    exported = read_dataset([folder / ("train.json" if kind == "coco" else "data.yaml")])
    assert all(picture.path.is_relative_to(folder) and picture.path.is_file() for picture in exported.images)
    wanted = rows(read_coco(run_copy / "shots.json")) + rows(read_coco(run_copy / "pasted.json"))
    assert set(wanted) <= set(rows(exported)) and len(set(rows(exported))) == len(exported.boxes)
    assert exported.is_of(NOVEL).sum() == 12


def test_rotated_photos_give_the_clean_files_result(finished, keys, toy, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (tmp_path / "images").mkdir()
    for path in (toy / "images").iterdir():  # PNG under the old name, so that no pixel changes
        Image.open(path).transpose(Image.Transpose.ROTATE_90).save(
            tmp_path / "images" / path.name, "PNG", exif=exif
        )
    cli("run", *keys, f"data.images={tmp_path}", f"out={tmp_path}/run")
    for name in ("pasted.json", "detections.json"):
        assert read(tmp_path / "run" / name) == read(finished / name)


def test_train_and_test_may_number_their_classes_differently(finished, keys, toy, tmp_path):
    def renumber(labels):
        for row, key in [(c, "id") for c in labels["categories"]] + [
            (a, "category_id") for a in labels["annotations"]
        ]:
            row[key] = 50 - row[key]

    cli(
        "run",
        *keys,
        *relabelled(toy, tmp_path, renumber)[1:],
        f"out={tmp_path}/run",
        f"reuse={finished.parent}",
    )
    assert read(tmp_path / "run/metrics.json")["per_class"] == read(finished / "metrics.json")["per_class"]
    assert {row["category_id"] for row in read(tmp_path / "run/detections.json")} <= set(range(44, 50))


@pytest.mark.parametrize("recipe", ["cnpb", "best"])
@pytest.mark.parametrize("unlabelled", [True, False])
def test_a_detector_without_a_base_dataset_keeps_its_classes(
    keys, toy, tiny, stand_ins, tmp_path, recipe, unlabelled
):
    def only_stars(labels):
        labels["categories"] = [c for c in labels["categories"] if c["name"] == "star"]
        labels["annotations"] = [
            a for a in labels["annotations"] if a["category_id"] == labels["categories"][0]["id"]
        ]

    data = [*relabelled(toy, tmp_path, only_stars), "data.test=null", "data.novel=[star]", "data.shots=all"]
    data += [f"data.unlabelled={toy}/pictures"] * unlabelled + [
        f"detector.classes={quoted(BASE)}",
        f"recipe={recipe}",
    ]
    cli("run", *keys, *data, "report.enabled=true", f"out={tmp_path}/run")
    assert api.Predictor(tmp_path / "run").classes == [*BASE, "star"]
    before, after = tensors(tiny["fpn"][1]), tensors(min((tmp_path / "run").glob("*.pth")))
    for name, value in before.items():
        kept = [0, 1, 2, 3, 5] if "cls_score" in name else slice(len(value))
        assert torch.equal(after[name][kept], value), name
    assert (tmp_path / "run/pasted.json").exists() == (unlabelled and recipe == "cnpb")
