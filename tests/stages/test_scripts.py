"""The reproduction scripts, on miniature datasets in the standard layout."""

import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from helpers import ROOT, cli, random_boxes, read
from PIL import Image

from fsod_aug.data.classes import COCO, VOC
from fsod_aug.data.coco import write_coco
from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered
from fsod_aug.data.voc import write_voc

SCRIPTS = sorted(path.name for path in (ROOT / "scripts").glob("*-*.sh"))


def noise(folder, names, classes, rng):
    """Every image has a box of every class."""
    folder.mkdir(parents=True, exist_ok=True)
    items = []
    for number, name in enumerate(names):
        Image.fromarray(rng.integers(0, 256, (6, 8, 3), dtype=np.uint8)).resize((64, 48)).save(
            folder / f"{name}.jpg"
        )
        boxes = Boxes.of(0, np.arange(len(classes)), random_boxes(rng, len(classes), (64, 48)))
        items.append((Picture(number, str(folder), f"{name}.jpg", 64, 48), boxes))
    return Dataset.from_images(items, numbered(classes))


@pytest.fixture(scope="module")
def mini(tmp_path_factory, tiny):
    root, rng = tmp_path_factory.mktemp("mini"), np.random.default_rng(0)
    lists = {
        "VOC2007/trainval": ["000001", "000002", "000003"],
        "VOC2007/test": ["000009"],
        "VOC2012/trainval": ["2008_000001"],
    }
    for name, stems in lists.items():
        year, split = name.split("/")
        write_voc(root / year / "Annotations", noise(root / year / "JPEGImages", stems, VOC, rng))
        (root / year / "ImageSets/Main").mkdir(parents=True, exist_ok=True)
        (root / year / f"ImageSets/Main/{split}.txt").write_text("\n".join(stems))
    (root / "vocsplit").mkdir()
    for name in VOC:
        (root / f"vocsplit/box_1shot_{name}_train.txt").write_text(
            "datasets/VOC2012/JPEGImages/2008_000001.jpg"
        )
    train = noise(root / "coco/trainval2014", "abc", COCO, rng)
    write_coco(root / "cocosplit/datasplit/trainvalno5k.json", train)
    write_coco(root / "cocosplit/datasplit/5k.json", noise(root / "coco/val2014", "z", COCO, rng))
    for name in COCO:
        noise(root / "pictures" / name, "abc", [], rng)
        for k in (1, 10):
            write_coco(
                root / f"cocosplit/seed0/full_box_{k}shot_{name}_trainval.json",
                train.where(train.is_of([name])).take([0]),
            )
    for name in set(VOC) - set(COCO):
        noise(root / "pictures" / name, "abc", [], rng)
    for picture in (root / "pictures").glob("*/*.jpg"):
        (root / "masks" / picture.parent.name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.pad(np.ones((4, 4), bool), 2)).save(
            root / "masks" / picture.parent.name / f"{picture.stem}.png"
        )
    torch.save(timm.create_model("test_resnet").state_dict(), root / "pcb.pth")
    keys = [f"detector.config={tiny['fpn'][0]}", f"detector.pretrained={tiny['fpn'][1]}", "precision=fp32"]
    keys += [
        "base.steps=1",
        "base.batch=1",
        "train.steps=1",
        "train.batch=2",
        "train.rois=8",
        "train.proposals=8",
    ]
    keys += [
        "method.pcb.network=test_resnet",
        f"method.pcb.weights={root}/pcb.pth",
        f"synthetic.images={root}/pictures",
    ]
    return root, [*keys, f"synthetic.saliency={root}/masks"]


def script(name, root, *arguments, **variables):
    narrow = {"SHOTS": "10" if name == "cnpb-table2.sh" else "1", "SPLITS": "2", "SIZES": "2", "DRAWS": "0"}
    places = {
        "DATASETS": root,
        "RUNS": root / "my runs",
        "SEGMENTATION": root / "masks",
        "GLIDE": root / "pictures",
    }
    environment = os.environ | narrow | {key: str(value) for key, value in (places | variables).items()}
    return subprocess.check_output([ROOT / "scripts" / name, *arguments], env=environment, text=True)


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_script_ends_in_its_table(mini, stand_ins, name):
    """The dry run's commands, in this process: starting Python for each would take many minutes."""
    root, keys = mini
    commands = [
        shlex.split(line)[1:] for line in script(name, root, "--dry-run", *keys, FSOD_AUG="x").splitlines()
    ]
    assert not list(root.glob(f"my runs/{name[:-3]}.*"))
    for command in commands:
        cli(*command)
    table = (root / "my runs/tables" / name[:-3] / "table.md").read_text()
    labels = {key.split("'")[1] for command in commands for key in command if key.startswith("label=")}
    assert labels and all(
        f"| {label} | measured |".replace("_", "") in table.replace("_", "") for label in labels
    )
    assert ("| published (arXiv" in table) == ("table" in name)


def test_a_script_run_by_the_shell_resumes_and_shares_its_base_model(mini, stand_ins):
    root, keys = mini
    runs = root / "shell"
    name, keys = "synthetic-table9.sh", [*keys, "recipe=baseline", "method.pcb.enabled=false"]
    first, second = (
        script(name, root, *keys, RUNS=runs, FSOD_AUG=f"{sys.executable} -m fsod_aug") for _ in range(2)
    )
    assert first.count("steps of") == 2 and "base detector: reused from" in first and "steps of" not in second
    setting = read(next(runs.glob("*GLIDE*/metrics.json")))["setting"]
    assert (setting["protocol"], setting["schedule"], setting["shots_used"]["sofa"]) == (
        "novel_only",
        "published",
        1,
    )
