import logging
import os
import pickle

import numpy as np
import pytest
import torch
import torchvision

from fsod_aug.data.errors import UserError
from fsod_aug.detector.checkpoint import PREDICTOR, Checkpoint
from fsod_aug.detector.config import read_config
from fsod_aug.detector.model import Parts
from fsod_aug.detector.pretrained import from_imagenet
from fsod_aug.detector.surgery import borrow_regressors, grow, pull_back
from fsod_aug.stages.detectors import CONFIGS


def test_the_head_grows_by_class_name(tiny):
    config, weights, stock = tiny["fpn"]
    base, old = Checkpoint.read(weights, config).named("abcd"), stock.roi_heads.box_predictor
    model = grow(base, "cxadb", Parts())
    new = model.roi_heads.box_predictor
    assert torch.equal(new.cls_score.weight[[2, 4, 0, 3, 5]], old.cls_score.weight)
    assert torch.equal(new.bbox_pred.weight.view(5, 4, -1)[[2, 4, 0, 3]].flatten(0, 1), old.bbox_pred.weight)
    assert (
        new.bbox_pred.weight[4:8].std().item() == pytest.approx(0.01, rel=0.3) and new.cls_score.bias[1] == 0
    )
    borrow_regressors(model, "abcd")
    torch.testing.assert_close(new.bbox_pred.weight[4:8], old.bbox_pred.weight.view(4, 4, -1).mean(dim=0))
    fresh = grow(base, "ab", Parts(), keep_head=False).roi_heads.box_predictor
    assert not torch.equal(fresh.cls_score.weight[-1], old.cls_score.weight[-1])


@pytest.mark.parametrize(
    ("architecture", "parts"),
    [
        ("fpn", Parts(cosine=True)),
        ("fpn", Parts(cosine=True, encoder=True)),
        ("c4", Parts(affine=True)),
        ("c4", Parts(affine=True, twin=True)),
    ],
    ids=["tfa", "fsce", "defrcn", "mfdc"],
)
def test_the_four_projects_files_load_and_their_spare_tensors_are_reported(
    tiny, tmp_path, caplog, monkeypatch, architecture, parts
):
    config, weights, _ = tiny[architecture]
    state = grow(Checkpoint.read(weights, config), "abcde", parts).state_dict()
    spare = {"proposal_generator.anchor_generator.cell_anchors.0": torch.ones(3, 4)}
    spare |= {"roi_heads.queue_s": torch.ones(5, 2, 2)} if parts.twin else {}
    content = {
        "model": state | spare,
        "optimizer": {"state": {}},
        "scheduler": {"lr": np.float64(1)},
        "iteration": 7,
    }
    torch.save(content, tmp_path / "theirs.pth", _use_new_zipfile_serialization=False)
    monkeypatch.setattr(logging.getLogger("fsod_aug"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "fsod_aug"):
        model = Checkpoint.read(tmp_path / "theirs.pth", config).model()
    assert model.parts == parts and all(name in caplog.text for name in spare)
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_model_zoo_pickles_load(tiny, tmp_path, protocol):
    config, _, stock = tiny["fpn"]
    arrays = {name: value.numpy() for name, value in stock.state_dict().items()}
    (tmp_path / "zoo.pkl").write_bytes(
        pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}, protocol)
    )
    torch.testing.assert_close(
        Checkpoint.read(tmp_path / "zoo.pkl", config).model().state_dict(), stock.state_dict()
    )


def test_no_file_runs_code(tiny, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Trap()}, tmp_path / "trap.pth")
    (tmp_path / "trap.pkl").write_bytes(pickle.dumps({"model": Trap()}))
    (tmp_path / "trap.yaml").write_text(f"MODEL: !!python/object/apply:os.mkdir [{tmp_path}/ran]")
    for name in ("trap.pth", "trap.pkl"):
        with pytest.raises(UserError, match=f"{name}: refused.*run code"):
            Checkpoint.read(tmp_path / name, tiny["fpn"][0])
    with pytest.raises(UserError, match="trap.yaml"):
        read_config(tmp_path / "trap.yaml")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("backbone.fpn_lateral3.bias"), "1 tensors missing: backbone.fpn_lateral3.bias"),
        (lambda s: s.update({"backbone.bottom_up.res4.22.conv1.weight": torch.ones(1)}), "no place for"),
        (
            lambda s: s.update({"roi_heads.box_head.fc2.bias": torch.ones(3)}),
            r"another shape.*\[3\] for \[32\]",
        ),
        (lambda s: s.update({"roi_heads.box_head.fc2.bias": torch.ones(32) / 0}), "not finite"),
        (lambda s: s.update({f"{PREDICTOR}bbox_pred.weight": torch.ones(4, 32)}), "should have the shape"),
        (lambda s: s.pop(f"{PREDICTOR}cls_score.weight"), "no Faster R-CNN box predictor"),
    ],
)
def test_weights_that_do_not_fit_stop_with_the_cause(tiny, tmp_path, change, message):
    config, _, stock = tiny["fpn"]
    change(state := dict(stock.state_dict()))
    torch.save({"model": state}, tmp_path / "odd.pth")
    with pytest.raises(UserError, match=f"odd.pth.*{message}"):
        grow(Checkpoint.read(tmp_path / "odd.pth", config).named("abcd"), "abcde", Parts())


def test_a_torchvision_backbone_computes_the_same_features_under_a_bgr_config(tmp_path):
    torch.manual_seed(0)
    resnet = torchvision.models.resnet18()
    resnet(torch.randn(2, 3, 32, 32))  # moves the running statistics
    torch.save(resnet.eval().state_dict(), tmp_path / "imagenet.pth")
    cfg = read_config(CONFIGS / "detectors/r18_fpn.yaml")
    cfg.INPUT.FORMAT, cfg.MODEL.PIXEL_STD = "BGR", [1.0, 1.0, 1.0]
    model = from_imagenet(cfg, "ab", Parts(), str(tmp_path / "imagenet.pth"))
    centred = torch.randn(1, 3, 64, 64) * 50
    theirs = torch.nn.Sequential(*list(resnet.children())[:-2])(
        centred / torch.tensor([58.395, 57.12, 57.375])[:, None, None]
    )
    torch.testing.assert_close(
        model.backbone.bottom_up(centred.flip(1))["res5"], theirs, atol=1e-3, rtol=1e-3
    )


def test_msra_names_reach_a_c4_models_res5(tiny, tmp_path):
    config, _, stock = tiny["c4"]
    branches, blobs = {"conv1": "2a", "conv2": "2b", "conv3": "2c", "shortcut": "1"}, {"fc1000_w": np.ones(2)}
    for name, value in stock.state_dict().items():
        if (".res" in name or "stem" in name) and "running" not in name:
            _, stage, *rest = name.split(".")
            ending = "_w" if "norm" not in rest else "_bn_s" if rest[-1] == "weight" else "_bn_b"
            stem = "conv1" if ending == "_w" else "res_conv1"
            blobs[(stem if stage == "stem" else f"{stage}_{rest[0]}_branch{branches[rest[1]]}") + ending] = (
                value.numpy()
            )
    (tmp_path / "msra.pkl").write_bytes(pickle.dumps(blobs, 2))
    state = from_imagenet(read_config(config), "ab", Parts(), str(tmp_path / "msra.pkl")).state_dict()
    for name in (
        "backbone.stem.conv1.norm.weight",
        "backbone.res4.5.conv2.weight",
        "roi_heads.res5.0.shortcut.norm.bias",
    ):
        assert torch.equal(state[name], stock.state_dict()[name])
    del blobs["res3_0_branch1_w"]
    (tmp_path / "msra.pkl").write_bytes(pickle.dumps(blobs, 2))
    with pytest.raises(UserError, match="missing: backbone.res3.0.shortcut.weight"):
        from_imagenet(read_config(config), "ab", Parts(), str(tmp_path / "msra.pkl"))


def test_pulling_back_spares_the_new_classes(tiny):
    config, weights, _ = tiny["fpn"]
    model = grow(Checkpoint.read(weights, config).named("abcd"), "abcde", Parts())
    start = {name: value.clone() for name, value in model.state_dict().items()}
    for parameter in model.parameters():
        parameter.data += 1
    pull_back(model, start, 0.25, "abcd")
    moved = {name: value - start[name] for name, value in model.state_dict().items()}
    assert moved[f"{PREDICTOR}cls_score.bias"].tolist() == pytest.approx([0.75] * 4 + [1, 0.75])
    assert moved["roi_heads.box_head.fc2.bias"].tolist() == pytest.approx([0.75] * 32)
