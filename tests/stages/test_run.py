import errno
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import cli, contents, read, shell, tensors
from pycocotools.coco import COCO

from fsod_aug.data.files import write_json
from fsod_aug.detector.schedule import resolve
from fsod_aug.stages.folder import RunFolder


def test_every_stage_file_loads_in_pycocotools_with_the_users_ids(finished, toy):
    users = read(toy / "train.json")
    stems = {Path(image["file_name"]).stem for image in users["images"]}
    for name in ("shots", "base", "mined", "selected", "pasted"):
        coco = COCO(finished / f"{name}.json")
        assert coco.anns and coco.dataset["categories"] == users["categories"]
        assert coco.dataset["info"]["format_version"] == 1
        assert {Path(image["file_name"]).stem for image in coco.imgs.values()} <= stems
        assert all(("score" in box) == (name in ("mined", "selected")) for box in coco.anns.values())
    assert COCO(toy / "test.json").loadRes(str(finished / "detections.json")).anns
    assert {"AP", "AP50", "AP75", "nAP", "nAP50", "nAP75", "bAP", "bAP50"} <= set(
        read(finished / "metrics.json")
    )


def test_no_shots_image_is_a_background(finished):
    shots, mined = (
        {image["id"] for image in read(finished / name)["images"]} for name in ("shots.json", "mined.json")
    )
    assert not shots & mined


@pytest.mark.parametrize("names_the_recipe", [True, False])
def test_the_stages_one_by_one_give_runs_files(finished, keys, tmp_path, capsys, names_the_recipe):
    keys = [key for key in keys if names_the_recipe or key != "recipe=cnpb"]
    for command in ("split", "train", "mine", "select", "paste", "train", "eval"):
        cli(command, *keys, f"out={tmp_path}")
    assert contents(tmp_path) == contents(finished)
    assert "train augmented" in capsys.readouterr().out


def test_a_full_scan_selects_the_same_backgrounds(finished, keys, run_copy):
    cli("run", *keys, f"out={run_copy}", "mine.scan=all")
    assert len(read(run_copy / "mined.json")["images"]) > len(read(finished / "mined.json")["images"])
    assert read(run_copy / "mined.json")["info"]["fp_ratio"]["percent"] > 0
    assert contents(run_copy)["pasted.json"] == contents(finished)["pasted.json"]


def redone(keys, out, *changes):
    def stamps():
        return {path.stem: path.stat().st_mtime_ns for path in (out / ".fsod-aug/steps").glob("*.json")}

    before = stamps()
    cli("run", *keys, f"out={out}", *changes)
    stages = {"split", "finetune", "mine", "select", "paste", "augmented", "eval", "test-augmented"}
    return {name for name, when in stamps().items() if when != before.get(name)} & stages


def test_only_what_depends_on_a_change_runs_again_even_after_a_move(keys, run_copy):
    assert redone(keys, run_copy) == set()
    assert redone(keys, run_copy, "rescore=filter") == {"eval"}
    assert redone(keys, run_copy, "paste.ratio=[0.9,1]") == {"paste", "augmented", "test-augmented", "eval"}
    assert len(redone(keys, run_copy, "seed=1")) == 8
    assert len(list((run_copy / "pasted").rglob("*.jpg"))) == len(read(run_copy / "pasted.json")["images"])


def test_a_changed_image_is_noticed(keys, toy, stand_ins, tmp_path):
    data = shutil.copytree(toy, tmp_path / "data")
    keys = [*keys, f"data.test={data}/test.json", "recipe=ft"]
    cli("run", *keys, f"out={tmp_path}/run")
    shutil.copyfile(data / "images/test-001.jpg", data / "images/test-002.jpg")
    assert redone(keys, tmp_path / "run") == {"test-augmented", "eval"}


@pytest.mark.parametrize("recipe", ["cnpb", "best"])
def test_hidden_labels_change_nothing(keys, finished, toy, tmp_path, recipe):
    shots, labels = read(finished / "shots.json"), read(toy / "train.json")
    for category in shots["categories"]:
        own = [box for box in shots["annotations"] if box["category_id"] == category["id"]]
        write_json(
            tmp_path / f"full_box_3shot_{category['name']}_trainval.json", shots | {"annotations": own}
        )
    shown = {(box["image_id"], *box["bbox"]) for box in shots["annotations"]}
    kept = [
        b
        for b in labels["annotations"]
        if b["category_id"] not in (3, 5) or (b["image_id"], *b["bbox"]) in shown
    ]
    assert len(kept) < len(labels["annotations"])
    invented = [{"id": 900 + n, "image_id": n, "category_id": 3, "bbox": [1, 2, 3, n]} for n in range(1, 20)]
    write_json(tmp_path / "changed.json", labels | {"annotations": invented + kept})
    for name, path in (("a", toy / "train.json"), ("b", tmp_path / "changed.json")):
        more = [f"data.train={path}", f"data.images={toy}", f"data.shot_files={tmp_path}", f"recipe={recipe}"]
        cli("run", *keys, *more, f"out={tmp_path / name}")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_later_commands_start_from_the_folders_keys(run_copy, monkeypatch):
    monkeypatch.chdir(run_copy)
    cli("eval", "out=.", "stage=finetune", "rescore=filter")
    setting = read("metrics.json")["setting"]
    assert (setting["model"], setting["rescore"], setting["method"]) == ("finetune", "filter", "defrcn")
    with pytest.raises(SystemExit, match="model_finetune.pth: trained on other data or settings"):
        cli("eval", "out=.", "train.lr=0.5")


def test_base_training_comes_first_without_weights(keys, tiny, stand_ins, tmp_path):
    keys = [
        *keys,
        "detector.weights=null",
        f"detector.pretrained={tiny['fpn'][1]}",
        "base.steps=2",
        f"out={tmp_path}",
    ]
    cli("split", *keys)
    for expected in (["model_base.pth"], ["model_base.pth", "model_finetune.pth"]):
        cli("train", *keys)
        assert sorted(path.name for path in tmp_path.glob("*.pth")) == expected
    assert [len(tensors(tmp_path / name)["roi_heads.box_predictor.cls_score.bias"]) for name in expected] == [
        5,
        7,
    ]


def test_the_data_stages_need_no_detectron2(finished, keys, tmp_path):
    mined = read(finished / "mined.json")
    write_json(
        tmp_path / "found.json",
        [{k: b[k] for k in ("image_id", "category_id", "bbox", "score")} for b in mined["annotations"]],
    )
    code = """import sys; sys.modules["detectron2"] = None
from fsod_aug.cli import main
for command in ("split", "mine", "select", "paste", "train"): main([command, *sys.argv[1:]])"""
    more = [f"detections={tmp_path}/found.json", "screen=none", f"out={tmp_path}/run"]
    result = subprocess.run([sys.executable, "-c", code, *keys, *more], capture_output=True, text=True)
    assert len(read(tmp_path / "run/pasted.json")["images"]) == 6
    assert result.stderr.startswith("error: Detectron2 is not installed")


def test_dying_as_each_file_appears_ends_in_the_unbroken_runs_files(finished, keys, tmp_path, monkeypatch):
    """Each try dies just after one more of the run's files has been put in place."""
    replace, seen = Path.replace, set()

    def dying(source, target):
        replace(source, target)
        if target.parent == tmp_path and target.name not in seen:
            seen.add(target.name)
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", dying)
    for _ in range(10):
        with pytest.raises(SystemExit, match="130"):
            cli("run", *keys, f"out={tmp_path}")
    cli("run", *keys, f"out={tmp_path}")
    assert contents(tmp_path) == contents(finished)


def test_a_killed_training_resumes(keys, tmp_path, capsys):
    keys = [*keys, "recipe=baseline", "train.steps=60", "save_seconds=0", "fp_ratio.sample=0"]
    process = subprocess.Popen([sys.executable, "-m", "fsod_aug", "run", *keys, f"out={tmp_path}/killed"])
    while process.poll() is None and not list(tmp_path.glob("killed/.fsod-aug/work/*/*/.resume-*")):
        time.sleep(0.02)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    for name in ("killed", "whole"):
        cli("run", *keys, f"out={tmp_path / name}")
    assert "Resuming at step" in capsys.readouterr().out
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")


def test_a_full_disk_leaves_earlier_outputs_whole(finished, keys, run_copy, monkeypatch):
    def full(path, _):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space left on device"):
        patch.setattr(Path, "write_bytes", full)
        cli("paste", f"out={run_copy}", "paste.ratio=[0.9,1]")
    assert contents(run_copy) == contents(finished)
    assert redone(keys, run_copy) == set()


def test_two_runs_cannot_share_a_folder(keys, run_copy):
    with RunFolder(run_copy).locked():
        result = shell("run", *keys, f"out={run_copy}")
    assert (result.returncode, result.stderr) == (
        1,
        f"error: {run_copy}: another fsod-aug is running in this folder.\n",
    )


def test_two_processes_give_the_result_of_one(keys, tmp_path):
    keys = [*keys, "method=mfdc", "screen=none", "train.optimizer=sgd", "train.distill_from=1"]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    result = shell("run", *keys, f"out={tmp_path}/two", launcher=launcher)
    assert result.returncode == 0, result.stderr
    cli("run", *keys, f"out={tmp_path}/one")
    torch.testing.assert_close(
        *(tensors(tmp_path / n / "model_augmented.pth") for n in ("one", "two")), atol=1e-5, rtol=0
    )
    alone = [key for key in keys if key.startswith(("data.test", "device", "precision"))]
    cli("eval", *alone, f"detector.weights={tmp_path}/two/model_augmented.pth", f"out={tmp_path}/again")
    assert read(tmp_path / "again/detections.json") == read(tmp_path / "two/detections.json")


def test_a_sweep_on_submitit_shares_stages(keys, tmp_path):
    launcher = ["hydra/launcher=submitit_local", "hydra.launcher.cpus_per_task=1"]
    cli("run", *keys, "screen=none", f"out={tmp_path}/first")
    result = shell(
        "run", "--multirun", *keys, "screen=none", "paste.augment=none,flip", *launcher, f"out={tmp_path}"
    )
    assert result.returncode == 0, result.stderr
    for name in ("paste.augment-none", "paste.augment-flip"):
        assert (tmp_path / name / "model_finetune.pth").samefile(tmp_path / "first/model_finetune.pth")
    cli("table", f"out={tmp_path}")
    assert "| defrcn cnpb paste.augment=flip | measured |" in (tmp_path / "table.md").read_text()


def test_best_by_stages_equals_its_run_and_marks_what_it_harvests(keys, stand_ins, tmp_path):
    keys = [*keys, "recipe=best", "harvest.belief=0.2"]
    cli("run", *keys, f"out={tmp_path}/whole")
    for command in ("split", "train", "harvest", "train", "eval"):
        cli(command, *keys, f"out={tmp_path}/staged")
    assert contents(tmp_path / "staged") == contents(tmp_path / "whole")
    added = [box for box in COCO(tmp_path / "whole/harvested.json").anns.values() if "score" in box]
    assert added and all(box["fsod_aug"]["source"] == "model-labelled" for box in added)
    fused = read(tmp_path / "whole/metrics.json")
    cli("eval", "rescore=none", f"out={tmp_path}/whole")
    alone = read(tmp_path / "whole/metrics.json")
    assert fused["without_rescoring"]["per_class"] == alone["per_class"] and fused["bAP"] == alone["bAP"]


def test_a_run_outlives_an_upgrade_and_predicts_without_its_training_images(
    keys, toy, stand_ins, tmp_path, monkeypatch
):
    data, out = shutil.copytree(toy, tmp_path / "data"), f"out={tmp_path}/run"
    cli("run", *keys, "recipe=best", f"data.train={data}/train.json", out)
    cli("predict", f"images={toy}/pictures/star", out)
    scores, found = (read(tmp_path / "run" / name) for name in ("metrics.json", "predictions.json"))
    monkeypatch.setattr("fsod_aug.stages.folder.__version__", "99")
    monkeypatch.setattr(
        "fsod_aug.stages.schedules.resolve", lambda *arguments: replace(resolve(*arguments), lr=0.123)
    )
    data.rename(tmp_path / "away")
    (tmp_path / "run/predictions.json").unlink()
    cli("predict", f"images={toy}/pictures/star", out)
    assert found and read(tmp_path / "run/predictions.json") == found
    (tmp_path / "away").rename(data)
    cli("eval", out)
    assert read(tmp_path / "run/metrics.json") == scores
