"""The real diffusers code path, on a tiny pipeline with random weights."""

import json

import numpy as np
import pytest
import torch
from helpers import cli, contents, read
from PIL import Image

from fsod_aug.models.generator import PREFIXES, Diffusion, prompt

diffusers = pytest.importorskip("diffusers")
transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generator")
    letters = [letter + end for end in ("", "</w>") for letter in "abcdefghijklmnopqrstuvwxyz"]
    (folder / "vocab.json").write_text(
        json.dumps({t: n for n, t in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])})
    )
    (folder / "merges.txt").write_text("#version: 0.2\n")
    torch.manual_seed(0)
    text = transformers.CLIPTextConfig(
        vocab_size=54,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=52,
        eos_token_id=53,
    )
    small = {"block_out_channels": (4,), "norm_num_groups": 2, "layers_per_block": 1}
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**small),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer.from_pretrained(folder, model_max_length=40),
        unet=diffusers.UNet2DConditionModel(
            down_block_types=["CrossAttnDownBlock2D"],
            up_block_types=["CrossAttnUpBlock2D"],
            cross_attention_dim=8,
            attention_head_dim=2,
            **small,
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder / "model")
    own = [f"generator.model={folder}/model", "generator.size=16", "generator.steps=2", "generator.count=5"]
    return [*own, "generator.batch=2", "precision=fp32", "data.novel=[pottedplant,'../x']"]


def test_the_seven_prefix_sets():
    assert {name: len(prefixes) for name, prefixes in PREFIXES.items()} == {
        "none": 1,
        "a": 1,
        "one": 1,
        "a5": 5,
        "one5": 5,
        "real": 5,
        "adj": 5,
    }
    assert [prompt("none", "cow", 3), prompt("adj", "tvmonitor", 6)] == [
        "cow",
        "a photo of a large tv monitor",
    ]


def test_a_picture_depends_on_its_prompt_and_not_on_its_batch(keys, tmp_path):
    pixels = []
    for name, change in (("a", "seed=0"), ("b", "generator.batch=3"), ("c", "generator.prompts=real")):
        cli("generate", *keys, change, f"out={tmp_path / name}")
        listed = read(tmp_path / name / "generated.json")["images"]
        assert len(listed) == len(list((tmp_path / name).glob("generated/*/*.png"))) == 10
        pixels.append(
            np.array([Image.open(tmp_path / name / image["file_name"]) for image in listed], dtype=int)
        )
    assert (
        listed[1]["fsod_aug"]["prompt"] == "a real potted plant"
        and len({image["fsod_aug"]["seed"] for image in listed}) == 10
    )
    assert np.abs(pixels[0] - pixels[1]).max() <= 1 < np.abs(pixels[0] - pixels[2]).max()


def test_generation_resumes(keys, tmp_path, monkeypatch):
    call, batches = Diffusion.__call__, []

    def dying(self, prompts, seeds):
        batches.append(tuple(seeds))
        if len(batches) == 3:
            raise KeyboardInterrupt
        return call(self, prompts, seeds)

    cli("generate", *keys, f"out={tmp_path}/whole")
    monkeypatch.setattr(Diffusion, "__call__", dying)
    with pytest.raises(SystemExit):
        cli("generate", *keys, f"out={tmp_path}/broken")
    cli("generate", *keys, f"out={tmp_path}/broken")
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole") and (
        len(batches),
        len(set(batches)),
    ) == (7, 6)


@pytest.mark.parametrize("flagged", [1, 2])
def test_pictures_that_the_safety_checker_blanks_are_replaced(keys, tmp_path, monkeypatch, flagged):
    def checker(self, image, device, dtype):  # as diffusers' own does it
        image[:flagged] = 0
        return image, [n < flagged for n in range(len(image))]

    monkeypatch.setattr(diffusers.StableDiffusionPipeline, "run_safety_checker", checker)
    if flagged == 2:
        with pytest.raises(SystemExit, match="come back blank"):
            cli("generate", *keys, f"out={tmp_path}")
    else:
        cli("generate", *keys, f"out={tmp_path}")
        assert sorted(int(path.stem) for path in tmp_path.glob("generated/pottedplant/*")) == [1, 3, 5, 7, 9]


def test_flux_takes_the_arguments_that_we_pass():
    import inspect

    accepted = set(inspect.signature(diffusers.FluxPipeline.__call__).parameters)
    assert {"prompt", "generator", "num_inference_steps", "guidance_scale", "height", "width"} <= accepted
