"""What the benchmark's cases share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fsod_aug.data.dataset import Dataset
from fsod_aug.data.formats import read_dataset

NOVEL = ["bird", "bus", "cow", "motorbike", "sofa"]


@dataclass(frozen=True)
class Timing:
    seconds: float
    note: str = ""

    def __str__(self) -> str:
        if self.seconds >= 100:
            return f"{self.seconds:,.0f} s"
        return f"{self.seconds * 1000:.3g} ms" if self.seconds < 1 else f"{self.seconds:.3g} s"


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path
    device: str

    @property
    def torch_device(self) -> str:
        return ("cuda" if torch.cuda.is_available() else "cpu") if self.device == "auto" else self.device

    def split(self, name: str) -> Path:
        return self.data / f"VOC2007/ImageSets/Main/{name}.txt"

    def dataset(self, name: str) -> Dataset:
        return read_dataset([self.split(name)])

    @property
    def detector(self) -> dict[str, Path]:
        return {"config": self.data / "detector/config.yaml", "weights": self.data / "detector/model.pth"}

    def keys(self, out: str) -> dict[str, Any]:
        """The small benchmark at 3 shots."""
        data = {"train": self.split("trainval"), "novel": NOVEL, "shot_files": self.data / "vocsplit"}
        return {"data": data, "detector": self.detector, "device": self.device, "out": self.scratch / out}


Side = Callable[[Bench], Timing]


@dataclass(frozen=True)
class Case:
    baseline: Side | None
    ours: Side
    prepare: Side | None = None
    memory: bool = False


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started
