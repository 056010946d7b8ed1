import json
import re

import numpy as np
import pytest
from helpers import random_dataset, read, rows
from PIL import Image

from fsod_aug.data import files
from fsod_aug.data.coco import write_coco
from fsod_aug.data.errors import UserError
from fsod_aug.data.formats import read_dataset
from fsod_aug.data.results import read_results, write_results
from fsod_aug.data.voc import write_voc
from fsod_aug.data.yolo import write_yolo


def with_images(folder, rng, **options):
    dataset = random_dataset(rng, root=folder, **options)
    folder.mkdir(parents=True)
    for picture in dataset.images:
        Image.new("RGB", picture.size).save(picture.path)
    return dataset


@pytest.mark.parametrize("seed", range(5))
def test_every_format_round_trips(tmp_path, seed):
    rng = np.random.default_rng(seed)
    dataset = with_images(tmp_path / "images/train", rng, names=("<b>", "=1+1", "no", "007", "é/../x y"))
    dataset = dataset.with_boxes(
        dataset.boxes.but(xyxy=dataset.boxes.xyxy - rng.integers(0, 4, (60, 4)) * [0, 0, 0.25, 0.5])
    )
    write_coco(tmp_path / "coco/labels.json", dataset)
    write_voc(tmp_path / "xml", dataset)
    write_yolo(tmp_path, dataset)
    for path, images in (
        ("coco/labels.json", None),
        ("xml", tmp_path / "images/train"),
        ("data.yaml", None),
        ("", None),
    ):
        again = read_dataset([tmp_path / path], images)
        assert rows(again) == rows(dataset)
        assert all(picture.path.is_file() for picture in again.images)


def test_the_four_real_exports_agree(shared):
    names = ("coco_a/instances_default.json", "coco_b/instances_v2.json", "voc", "yolo")
    first, *others = (read_dataset([shared / "formats" / name]) for name in names)
    for other in others:
        assert [row[:2] for row in rows(other)] == [row[:2] for row in rows(first)]
        assert np.abs(np.subtract([r[2:] for r in rows(other)], [r[2:] for r in rows(first)])).max() <= 1
        assert len(other.images) == 100 and all(picture.path.is_file() for picture in other.images)


@pytest.fixture
def coco():
    return {
        "images": [
            {"id": 0, "file_name": "a.jpg", "width": 50, "height": 40},
            {"id": 7, "file_name": "sub/é b.JPG", "width": 50, "height": 40},
        ],
        "categories": [{"id": 5, "name": "cat"}, {"id": 1, "name": "dog"}],
        "annotations": [{"id": 0, "image_id": 7, "category_id": 5, "bbox": [1, 2, 3.5, 4]}],
    }


def load(tmp_path, text):
    (tmp_path / "labels.json").write_text(text, encoding="utf-8")
    return read_dataset([tmp_path / "labels.json"])


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: re.sub(r"(?<=[ \[])([\d.]+)(?=[,\]}])", r'"\1"', text),
        lambda text: text.replace('"bbox"', '"iscrowd": 0.0, "bbox"').replace(": 7", ": 7.0"),
        lambda text: text.replace(": 7", ': "seven"'),
        lambda text: text.replace("sub/", "sub\\\\"),
        lambda text: text.replace(
            '"cat"}', '"cat", "supercategory": "dog"}, {"id": 0, "name": "pets"}'
        ).replace('"supercategory": "dog"', '"supercategory": "pets"'),
    ],
    ids=["bare", "bom", "numbers as text", "floats", "text ids", "backslashes", "roboflow parent"],
)
def test_coco_as_users_save_it(tmp_path, coco, change):
    dataset = load(tmp_path, change(json.dumps(coco)))
    assert rows(dataset) == [("é b", "cat", 1, 2, 4.5, 6)]
    assert (dataset.names, dataset.boxes.area.tolist()) == (["dog", "cat"], [14])
    assert dataset.images[1].path == tmp_path / "sub/é b.JPG"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["images"][0].update(id=7), "duplicate image id 7"),
        (lambda c: c["annotations"].append(c["annotations"][0]), "duplicate annotation id 0"),
        (lambda c: c["annotations"][0].update(image_id=3), "image_id 3"),
        (lambda c: c["annotations"][0].update(category_id=9), "category_id 9"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2]), r"annotations\[0\].bbox"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, "nan", 4]), "finite"),
        (lambda c: c["categories"][0].update(name="dog"), "duplicate class name"),
        (lambda c: c.pop("images"), "images"),
        (lambda c: c.update(info={"image_roots": [], "format_version": 99}), "newer fsod-aug"),
    ],
)
def test_bad_coco_names_the_file_and_the_cause(tmp_path, coco, change, message):
    change(coco)
    with pytest.raises(UserError, match=f"labels.json.*{message}"):
        load(tmp_path, json.dumps(coco))


def test_a_label_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(files.MAX_LABEL_BYTES + 1)
    with pytest.raises(UserError, match="limit of 4 GiB"):
        read_dataset([tmp_path / "huge.json"])


VOC = """<annotation><filename>old name.png</filename><size><width>0</width><height>0</height></size>
<object><name> cat </name><part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox>
</part><bndbox><xmin>2.5</xmin><ymin>3</ymin><xmax>20</xmax><ymax>30.0</ymax></bndbox></object></annotation>"""


def test_voc_as_users_save_it(tmp_path):
    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "Annotations/a b.XML").write_text(VOC)
    Image.new("L", (50, 40)).save(tmp_path / "JPEGImages/a b.PNG")
    (tmp_path / "ImageSets/Main/train.txt").write_bytes(b"\xef\xbb\xbfa b  1\r\n\r\n")
    for path in ("ImageSets/Main/train.txt", "Annotations", ""):
        dataset = read_dataset([tmp_path / path])
        assert (rows(dataset), dataset.images[0].size) == ([("a b", "cat", 1.5, 2, 20, 30)], (50, 40))
    (tmp_path / "Annotations/a b.XML").write_text(VOC.replace("2.5", "2,5"))
    with pytest.raises(UserError, match=r"a b.XML: <xmin>.*'2,5'"):
        read_dataset([tmp_path])


@pytest.fixture
def roboflow(tmp_path):
    for split in ("train", "valid"):
        (tmp_path / split / "labels").mkdir(parents=True)
        (tmp_path / split / "images").mkdir()
        for name in (split, "empty"):
            Image.new("RGB", (100, 50)).save(tmp_path / split / f"images/{name}.jpg")
        (tmp_path / split / f"labels/{split}.txt").write_bytes(
            b"1 0.5 0.5 0.2 0.4\r\n\r\n0 0.1 0.2 0.3 0.2 0.2 0.8\r\n"
        )
    (tmp_path / "data.yaml").write_text(
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [a, b]"
    )
    return tmp_path


@pytest.mark.parametrize(
    ("path", "role", "stem"),
    [
        ("data.yaml", "train", "train"),
        ("", "test", "valid"),
        ("valid", "train", "valid"),
        ("train/images", "train", "train"),
    ],
)
def test_yolo_with_polygons_and_missing_label_files(roboflow, path, role, stem):
    dataset = read_dataset([roboflow / path], role=role)
    assert rows(dataset) == [(stem, "a", 10, 10, 30, 40), (stem, "b", 40, 15, 60, 35)]
    assert len(dataset.images) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [("2 .5 .5 .1 .1", "class 2"), ("0 50 20 10 10", "shares"), ("0 .5 .5 .1", "expected"), ("0 0,5", "0,5")],
)
def test_bad_yolo_names_the_line(roboflow, line, message):
    (roboflow / "train/labels/train.txt").write_text(f"\n{line}")
    with pytest.raises(UserError, match=f"train.txt, line 2.*{message}"):
        read_dataset([roboflow])


def test_detections_with_their_own_ids_are_matched_by_name(tmp_path, coco):
    dataset = load(tmp_path, json.dumps(coco))
    own = {
        "images": [{"id": 0, "file_name": "C:\\x\\é b.png"}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [1, 1, 2, 2], "score": 0.5}],
    }
    (path := tmp_path / "found.json").write_text(json.dumps(own))
    found = read_results(path, dataset)
    assert rows(found) == [("é b", "cat", 1, 1, 3, 3)]
    write_results(path, found)
    assert (read(path)[0]["image_id"], read(path)[0]["category_id"]) == (7, 5)
    path.write_text(json.dumps([own["annotations"][0] | {"image_id": 3}]))
    with pytest.raises(UserError, match="image_id 3 is not in the dataset"):
        read_results(path, dataset)


def test_bccds_two_stray_clicks_are_dropped_for_training(shared):
    assert read_dataset([shared / "bccd/Annotations"]).clipped()[1]["dropped"] == 2
