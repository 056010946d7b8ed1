"""The fused kernels against the plain operators, and the networks built on them against their libraries'."""

import numpy as np
import open_clip
import pytest
import timm
import torch
from helpers import FP32
from PIL import Image
from torch.nn import functional as F

from fsod_aug.models import dino
from fsod_aug.models.clip import Clip
from fsod_aug.models.crops import IMAGENET_MEAN, IMAGENET_STD, pixels_of, square_crop
from fsod_aug.runtime.kernels import FrozenConvolution, FrozenLinear, stem_pool

PRECISIONS = [(torch.float32, 1e-4), (torch.bfloat16, 0.06)]
PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)).resize(
    (168, 126)
)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("side", [1, 3])
@torch.no_grad()
def test_a_frozen_convolution_serves_every_shape(dtype, tolerance, side):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(64, 128, side, stride=2, padding=side // 2)
    frozen = FrozenConvolution(conv, (conv.weight.to(dtype), conv.bias.to(dtype)))
    for size in [(1, 64, 16, 22), (3, 64, 7, 5), (1, 64, 40, 1), (0, 64, 7, 7), (1, 64, 16, 22)]:
        x = torch.randn(size).to(dtype)
        plain = conv(x.float())
        plus = torch.randn_like(plain).to(dtype)
        torch.testing.assert_close(frozen(x).float(), plain, atol=tolerance, rtol=0)
        torch.testing.assert_close(
            frozen(x, "relu", plus).float(), (plain + plus).relu(), atol=tolerance, rtol=0
        )


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize(("name", "function"), [("gelu", F.gelu), ("swish", F.silu)])
def test_a_frozen_product_passes_gradients_when_asked(dtype, tolerance, name, function):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(64, 32).requires_grad_(False), torch.randn(2, 5, 64).to(dtype)
    frozen = FrozenLinear((layer.weight.to(dtype), layer.bias.to(dtype)))
    torch.testing.assert_close(frozen(x, name).float(), function(layer(x.float())), atol=tolerance, rtol=0)
    (gradient,) = torch.autograd.grad(frozen(x.requires_grad_()).sum(), x)
    torch.testing.assert_close(gradient[0, 0].float(), layer.weight.sum(dim=0), atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_the_stems_pooling_is_pytorchs(dtype, layout):
    torch.manual_seed(0)
    for height, width in [(1, 1), (2, 5), (7, 2), (16, 22), (15, 23)]:
        x = torch.randn(2, 8, height, width).relu().to(dtype, memory_format=layout)
        assert torch.equal(stem_pool(x), F.max_pool2d(x, 3, 2, 1))


@pytest.mark.parametrize("side", [20, 224])
def test_crops_are_pillows(side):
    ours = square_crop(pixels_of(PHOTO, FP32), np.array([10.0, 20, 110, 90]), side)[0].permute(1, 2, 0)
    theirs = PHOTO.crop((10, 20, 110, 90)).resize((side, side), Image.Resampling.BICUBIC)
    assert np.abs(ours.numpy().astype(int) - np.asarray(theirs)).max() <= 2


@torch.no_grad()
def test_dinov2s_patches_are_timms():
    network = timm.create_model(dino.MODEL, pretrained=True, dynamic_img_size=True).eval()
    pixels = (torch.tensor(np.array(PHOTO)) / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    theirs = F.normalize(network.forward_features(pixels.permute(2, 0, 1)[None])[0], dim=1)
    whole, grid = dino.Dino(FP32).patches(PHOTO, 9 * 12)
    np.testing.assert_allclose(np.vstack([whole, *grid]), theirs, atol=1e-3)


@torch.no_grad()
def test_clips_features_are_open_clips():
    name, texts = "ViT-B-32-quickgelu", ["a cow", "a blurry photo of a potted plant."]
    ours, theirs = Clip(name, "openai", FP32), open_clip.create_model(name, "openai").eval()
    sentences = theirs.encode_text(open_clip.get_tokenizer(name)(texts), normalize=True)
    np.testing.assert_allclose(ours.encode_texts(texts), sentences, atol=1e-5)
    crops = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours.network.visual(crops), theirs.visual(crops), atol=1e-3, rtol=0)
