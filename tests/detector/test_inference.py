import numpy as np
import pytest
import torch
import torchvision
from detectron2.engine import DefaultPredictor
from helpers import FP32, cli, read

from fsod_aug.data import images
from fsod_aug.data.formats import read_dataset
from fsod_aug.detector.checkpoint import Checkpoint, save
from fsod_aug.detector.config import read_config
from fsod_aug.detector.export import write_stock
from fsod_aug.detector.inference import Detector
from fsod_aug.detector.model import Parts
from fsod_aug.detector.surgery import grow
from fsod_aug.runtime.roi_align import roi_align


@pytest.mark.parametrize(("bins", "samples"), [(7, 0), (7, 2), (1, 0), (14, 1)])
def test_pooling_and_its_gradient_equal_torchvisions(bins, samples):
    torch.manual_seed(bins + samples)
    levels = [torch.randn(2, 5, 20, 31, requires_grad=True), torch.randn(2, 5, 10, 16, requires_grad=True)]
    corners = torch.rand(60, 2) * 140 - 20
    xyxy = torch.cat([corners, corners + torch.rand(60, 2) ** 2 * 130 + 0.1], dim=1)
    image, level = torch.randint(2, (2, 60))
    ours = roi_align(levels, [1 / 4, 1 / 8], xyxy, image, level, bins, samples)
    rois = torch.cat([image[:, None], xyxy], dim=1)
    both = [
        torchvision.ops.roi_align(m, rois, bins, s, samples, True)
        for m, s in zip(levels, (1 / 4, 1 / 8), strict=True)
    ]
    theirs = torch.where(level[:, None, None, None] == 0, *both)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    weights = torch.randn_like(theirs)
    gradients = [torch.autograd.grad((pooled * weights).sum(), levels) for pooled in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=5e-4, rtol=0)


def stock_detections(config, weights, pictures):
    cfg = read_config(config)
    cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = str(weights), "cpu"
    predictor = DefaultPredictor(cfg)
    return [predictor(np.asarray(images.load(picture))[..., ::-1])["instances"] for picture in pictures]


def assert_same(ours, theirs):
    assert len(ours) > 10
    for index, stock in enumerate(theirs):
        own = ours[ours.image == index]
        assert own.label.tolist() == stock.pred_classes.tolist()
        np.testing.assert_allclose(own.xyxy, stock.pred_boxes.tensor, atol=0.02)
        np.testing.assert_allclose(own.score, stock.scores, atol=1e-4)


@pytest.fixture(scope="module")
def pictures(toy):
    return read_dataset([toy / "test.json"]).images[:4] + images.pictures_in(toy / "pictures/star")[:2]


@pytest.mark.parametrize("architecture", ["fpn", "c4"])
@pytest.mark.parametrize("parts", [Parts(), Parts(affine=True, twin=True)], ids=["stock", "identity layers"])
def test_batched_detections_equal_default_predictors(tiny, pictures, architecture, parts):
    config, weights, _ = tiny[architecture]
    model = grow(Checkpoint.read(weights, config).named("abcd"), "abcd", parts)
    assert_same(Detector(model, FP32).detect(pictures), stock_detections(config, weights, pictures))


@pytest.mark.parametrize("architecture", ["fpn", "c4"])
def test_stock_detectron2_loads_an_export_and_detects_alike(tiny, pictures, tmp_path, architecture):
    config, weights, _ = tiny[architecture]
    model = grow(Checkpoint.read(weights, config).named("abcd"), "abcde", Parts(affine=True, encoder=True))
    torch.manual_seed(0)
    for parameter in (model.affine_rpn.weight, model.affine_rcnn.weight, model.affine_rcnn.bias):
        parameter.data += 0.2 * torch.randn_like(parameter)
    save(model, tmp_path / "ours.pth")
    write_stock(Checkpoint.read(tmp_path / "ours.pth"), tmp_path)
    theirs = stock_detections(tmp_path / "config.yaml", tmp_path / "model.pth", pictures)
    assert_same(Detector(model, FP32).detect(pictures), theirs)


def test_the_supplied_detector_keeps_its_score(shared, tmp_path):
    root = shared / "voc07"
    cli(
        *(
            "eval",
            f"data.test={root}/VOC2007/ImageSets/Main/test.txt",
            "data.novel=[bird,bus,cow,motorbike,sofa]",
        ),
        *(
            f"detector.config={root}/detector/config.yaml",
            f"detector.weights={root}/detector/model.pth",
            f"out={tmp_path}",
        ),
    )
    assert read(tmp_path / "metrics.json")["bAP50"] == pytest.approx(65.3, abs=0.5)
