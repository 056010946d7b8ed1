import shutil

import pytest
import torch
from helpers import SHARED, Thumbnails, cli, stock_detector

from fsod_aug.data.toy import draw_dataset
from fsod_aug.stages.job import Job


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    draw_dataset(folder, train=48, test=8, pictures=8, size=(128, 96))
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return {architecture: stock_detector(folder, architecture) for architecture in ("fpn", "c4")}


@pytest.fixture(scope="module")
def stand_ins():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Job, "clip", Thumbnails())
        patch.setattr(Job, "dino", Thumbnails())
        yield


@pytest.fixture(scope="session")
def keys(toy, tiny):
    """A whole crop-paste run in about a second."""
    config, weights, _ = tiny["fpn"]
    return [
        *(f"data.train={toy}/train.json", f"data.test={toy}/test.json", "data.novel=[heart,star]"),
        *(
            f"detector.config={config}",
            f"detector.weights={weights}",
            "method=defrcn",
            "method.pcb.enabled=false",
        ),
        *(
            "recipe=cnpb",
            "train.steps=3",
            "harvest.regions=10",
            "mine.threshold=0.1",
            "fp_ratio.sample=8",
            "report.enabled=false",
        ),
        *("device=cpu", "precision=fp32"),
    ]


@pytest.fixture(scope="module")
def finished(keys, stand_ins, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "finished"
    cli("run", *keys, f"out={out}")
    return out


@pytest.fixture
def run_copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")
