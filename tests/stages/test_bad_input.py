import shutil

import pytest
from helpers import cli, read, shell

from fsod_aug.data.files import write_json


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.shot=3", "Unknown key 'data.shot'. Did you mean 'data.shots'?"),
        ("recipe=cnbp", "Did you mean 'cnpb'?"),
        ("paste.mode=mozaic", "Did you mean 'mosaic'?"),
        ("seed=x", "seed"),
        ("seed=0,1", "--multirun"),
        ("data.shots=0", "whole number above 0"),
        ("mine.threshold=7", "at most 1"),
        ("data.novel=[hart]", "train.json: no class named 'hart'. Did you mean 'heart'?"),
        ("data.novel=[]", "data.novel should list"),
        ("data.shots=40", "train.json: novel class 'heart' has"),
        ("data.train=absent.json", "absent.json: no such file"),
        ("data.test={toy}/train.json", "is also in the training data"),
        ("detector.weights={toy}/train.json", "train.json: cannot be read as weights"),
        ("detector.config=r18_fpn", "does not fit the config"),
        ("detector.classes=[a,b]", "has 4 classes, but detector.classes names 2"),
        ("train.trainable=[predicter]", "Did you mean 'predictor'?"),
        ("synthetic.images={toy}/images recipe=synthetic", "has no folder for the class 'heart'"),
    ],
)
def test_a_short_message_before_any_training(keys, toy, stand_ins, tmp_path, change, message):
    with pytest.raises(SystemExit) as stop:
        cli("run", *keys, *change.format(toy=toy).split(), f"out={tmp_path}")
    assert message in stop.value.code and stop.value.code.count("\n") <= 1
    assert not (tmp_path / "tensorboard").exists()


def test_a_corrupt_or_copied_image_is_found_first_and_check_lists_all(keys, toy, stand_ins, tmp_path, capsys):
    data = shutil.copytree(toy, tmp_path / "data")
    keys = [*keys, f"data.train={data}/train.json", f"data.test={data}/test.json", f"out={tmp_path}/run"]
    cli("check", *keys)
    assert "48 images, 96 boxes, 6 classes" in capsys.readouterr().out and not (tmp_path / "run").exists()
    (data / "images/train-007.jpg").write_bytes((data / "images/train-007.jpg").read_bytes()[:900])
    with pytest.raises(SystemExit, match="train-007.jpg.*truncated"):
        cli("run", *keys)
    assert not (tmp_path / "run/tensorboard").exists()
    shutil.copyfile(data / "images/train-001.jpg", data / "images/test-002.jpg")
    with pytest.raises(SystemExit, match=r"(?s)2 problems.*train-007.*test-002.jpg.*as .*train-001.jpg"):
        cli("check", *keys)


def test_a_users_file_is_never_replaced(keys, tmp_path):
    (tmp_path / "base.json").write_text("mine")
    with pytest.raises(SystemExit, match="base.json: not written by this run"):
        cli("run", *keys, f"out={tmp_path}")
    assert (tmp_path / "base.json").read_text() == "mine" and not (tmp_path / "shots.json").exists()


def test_no_network_for_clip_stops_the_run_before_training(keys, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    result = shell("run", *keys, f"out={tmp_path}/run")
    assert result.returncode == 1 and result.stderr.startswith("error: Cannot load CLIP")
    assert result.stderr.count("\n") == 2 and not (tmp_path / "run/tensorboard").exists()


def test_bad_boxes_are_repaired_for_training_and_counted(toy, tmp_path, capsys):
    labels = read(toy / "train.json")
    labels["annotations"][0]["bbox"], labels["annotations"][2]["bbox"] = [-5, 0, 500, 9], [3, 3, 0, 4]
    write_json(tmp_path / "é (1).json", labels)
    cli("split", f"data.train={tmp_path}/é (1).json", "data.novel=star", f"out={tmp_path}/run")
    assert "1 boxes clipped to their image, 1 of zero size dropped" in capsys.readouterr().out
    assert [0, 0, 128, 9] in [box["bbox"] for box in read(tmp_path / "run/base.json")["annotations"]]
