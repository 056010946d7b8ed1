"""The real networks. They download on first use."""

import numpy as np
import open_clip
import pytest
import timm
import torch
import torchvision
from helpers import FP32
from PIL import Image

from fsod_aug.augment.masks import main_object
from fsod_aug.augment.rescoring import name_scores
from fsod_aug.data import geometry, images
from fsod_aug.data.coco import read_coco
from fsod_aug.data.dataset import Boxes
from fsod_aug.data.errors import UserError
from fsod_aug.models.clip import Clip, prompts
from fsod_aug.models.pcb import RegionClassifier
from fsod_aug.models.saliency import load_saliency
from fsod_aug.runtime.device import Compute


def test_clip_equals_open_clips_own_path_and_tells_the_demos_things_apart(toy):
    clip, test = (
        Clip("ViT-B-32", "openai", Compute.choose("cpu")),
        read_coco(toy / "test.json"),
    )  # the plain name is a trap
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    picture = images.pictures_in(toy / "pictures/star")[0]
    with torch.no_grad():
        theirs = model.eval().encode_image(preprocess(images.load(picture))[None], normalize=True)[0].numpy()
    assert clip.encode_boxes([picture], Boxes.of(0, 0, [0, 0, 192, 192]))[0] @ theirs > 0.998
    boxes = test.boxes[::-1]
    scores = name_scores(
        clip.encode_boxes(test.images, boxes), clip.encode_texts(prompts(test.names)), clip.logit_scale
    )
    assert (scores.argmax(axis=1) == boxes.label).mean() > 0.8


def test_pcb_features_equal_the_published_recipe(toy):
    test, network = read_coco(toy / "test.json"), torchvision.models.resnet50().eval()
    network.load_state_dict(timm.create_model("resnet50.tv_in1k", pretrained=True).state_dict())
    boxes, slow = test.boxes[[5, 0, 4]], []
    for image, xyxy in zip(boxes.image, boxes.xyxy, strict=True):
        pixels = torchvision.transforms.functional.to_tensor(images.load(test.images[image]))
        pixels = torchvision.transforms.functional.normalize(
            pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
        )
        maps = torch.nn.Sequential(*list(network.children())[:-2])(pixels[None])
        pooled = torchvision.ops.roi_align(
            maps, [torch.tensor(xyxy[None]).float()], 1, 1 / 32, 0, aligned=True
        )
        slow.append(network.fc(pooled.flatten()).detach().numpy())
    np.testing.assert_allclose(
        RegionClassifier("resnet50.tv_in1k", None, FP32).encode_boxes(test.images, boxes), slow, atol=2e-3
    )


def test_saliency_boxes_a_class_that_it_was_not_tuned_on(shared, tmp_path):
    objects = read_coco(shared / "objects/boxes.json")
    cows = objects.where(objects.is_of(["cow"])).labelled()
    map_of = load_saliency("dino", Compute.choose("cpu")).for_class("cow", cows.images)
    boxes = np.array([geometry.mask_to_xyxy(main_object(map_of(picture))) for picture in cows.images])
    assert geometry.iou(boxes, cows.boxes.xyxy).mean() > 0.8
    Image.new("RGB", (64, 64), "grey").save(tmp_path / "blank.png")
    assert main_object(map_of(images.pictures_in(tmp_path)[0])) is None


@pytest.mark.parametrize("channels", [1, 3])
def test_a_users_onnx_model_plugs_in(tmp_path, channels):
    pytest.importorskip("onnxruntime")
    network = torch.nn.Conv2d(3, channels, 1, bias=False)  # its last channel is high where red is
    network.weight.data.zero_()[-1, 0] = 5
    torch.onnx.export(network, (torch.zeros(1, 3, 40, 40),), tmp_path / "model.onnx", dynamo=False)
    image = Image.new("RGB", (80, 120))
    image.paste("red", (20, 30, 60, 90))
    image.save(tmp_path / "a.png")
    map_of = load_saliency(str(tmp_path / "model.onnx"), FP32).for_class("a", [])
    assert geometry.mask_to_xyxy(main_object(map_of(images.pictures_in(tmp_path)[0]))) == pytest.approx(
        [20, 30, 60, 90], abs=1
    )
    with pytest.raises(UserError, match="can run code"):
        load_saliency(str(tmp_path / "a.png"), FP32)
