"""One command's config and run folder, and the inputs that several stages read."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from fsod_aug.config import Config, as_list
from fsod_aug.data.coco import read_coco, write_coco
from fsod_aug.data.dataset import Dataset, Picture, seeded
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import write_json
from fsod_aug.data.formats import read_dataset
from fsod_aug.runtime import processes
from fsod_aug.stages.folder import PRIVATE, RunFolder, Step

if TYPE_CHECKING:
    from fsod_aug.models.clip import ImageText
    from fsod_aug.models.dino import Dino
    from fsod_aug.runtime.device import Compute

log = logging.getLogger(__name__)

MADE_BY = {
    **dict.fromkeys(("shots.json", "base.json", "real.json"), "split"),
    **dict.fromkeys(("harvested.json", "harvested-first.json"), "harvest"),
    "mined.json": "mine",
    "generated.json": "generate",
    "selected.json": "select",
    "pasted.json": "paste",
    **dict.fromkeys(("metrics.json", "detections.json", "test.json"), "eval"),
}


def optional_path(value: str | None) -> Path | None:
    return Path(value).expanduser() if value else None


class Job:
    def __init__(self, config: Config, keys: dict[str, Any] | None, given: set[str]) -> None:
        """`keys` are stored in the run folder; `given` are the names that this command itself set."""
        self.config, self.keys, self.given = config, keys, given
        self.folder = RunFolder(Path(config.out).expanduser(), optional_path(config.reuse))
        self._read: dict[str, tuple[tuple[int, int], Dataset]] = {}

    def store_keys(self) -> None:
        if self.keys and processes.rank() == 0:
            write_json(self.folder / f"{PRIVATE}/keys.json", self.keys, pretty=True)

    def file(self, name: str) -> Path:
        """A file that an earlier stage should have written."""
        if not (path := self.folder / name).is_file():
            raise UserError(f"{path}: missing. `fsod-aug {MADE_BY.get(name, 'train')}` writes it.")
        return path

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def read(self, name: str) -> Dataset:
        status = self.file(name).stat()
        version = (status.st_ino, status.st_mtime_ns)
        if name not in self._read or self._read[name][0] != version:
            self._read[name] = version, read_coco(self.folder / name)
        return self._read[name][1]

    def write(self, work: Path, name: str, dataset: Dataset, **info: Any) -> None:
        """A stage file, with its provenance."""
        if processes.rank() == 0:
            provenance: dict[str, Any] = {"description": f"fsod-aug {MADE_BY[name]}"}
            if name not in ("base.json", "generated.json", "test.json"):  # these are the same for every seed
                provenance["seed"] = self.config.seed
            write_coco(work / name, dataset.with_info(**provenance | info), home=self.folder.root)

    def cached(
        self,
        name: str,
        inputs: Any,
        make: Callable[[], dict],
        title: str | None = None,
        *,
        shared: bool = False,
    ) -> dict[str, Any]:
        """Arrays that `make` returns by name, computed once for these inputs."""
        file = f"{PRIVATE}/cache/{name}.npz"

        def save(work: Path) -> None:
            arrays = make()
            if processes.rank() == 0:
                (work / file).parent.mkdir(parents=True, exist_ok=True)
                np.savez(work / file, **arrays)

        self.folder.ensure(Step(name, inputs, save, shared, title, circumstances=self.numerics))
        with np.load(self.folder / file) as arrays:
            return dict(arrays)

    def computed(
        self, name: str | None, boxes: Dataset, inputs: Any, make: Callable[[], dict], title: str
    ) -> dict[str, Any]:
        """Arrays about a dataset's boxes: `cached`, unless there is no name to keep them under."""
        if name is None:
            return make()
        return self.cached(name, [inputs, labels_digest(boxes), self.pixels(boxes.images)], make, title)

    def _dataset(self, role: str, paths: Any, images: str | None) -> Dataset:
        if not paths:
            raise UserError(f"data.{role} should name a dataset: COCO JSON, a VOC list or folder, or YOLO.")
        return read_dataset([Path(path).expanduser() for path in as_list(paths)], optional_path(images), role)

    @cached_property
    def train(self) -> Dataset:
        """The user's labels, novel ones included: for `split` and `check` alone."""
        return self._dataset("train", self.config.data.train, self.config.data.images)

    @cached_property
    def test(self) -> Dataset:
        data = self.config.data
        return self._dataset("test", data.test, data.test_images or data.images)

    @property
    def novel(self) -> list[str]:
        if not self.has("shots.json"):
            return list(self.config.data.novel)
        novel: list[str] = self.read("shots.json").info["novel"]
        if self.config.data.novel and set(self.config.data.novel) != set(novel):
            raise UserError(
                f"{self.folder / 'shots.json'}: made for the novel classes {novel}. Run `split` again."
            )
        return novel

    def class_names(self, detector_classes: list[str]) -> list[str]:
        """Every name that CLIP should know: the training data's, then any more that the detector has."""
        own = self.read("shots.json").names if self.has("shots.json") else []
        return list(dict.fromkeys(own + detector_classes))

    def backgrounds(self) -> Dataset:
        """The base images in the seeded order that stages visit them. A shot's own image is not one."""
        base = self.read("base.json")
        shots = self.read("shots.json").positions_of(base.images)
        free = [index for index, place in enumerate(shots) if place is None]
        labelled = [index for index in free if not base.images[index].note("unlabelled")]
        return base.take(seeded(self.config.seed, "visit").permutation(np.array(labelled or free, dtype=int)))

    @property
    def plan(self) -> list[str]:
        """The recipe's stages that this run's data allows."""
        stages = self.config.recipe.stages
        if "paste" in stages and self.has("base.json") and not self.backgrounds().images:
            return ["finetune"]
        return stages

    @property
    def additions(self) -> list[str]:
        """The files of training images that the recipe adds to the shots."""
        return [
            name
            for name, stage in (("harvested.json", "harvest"), ("pasted.json", "paste"))
            if stage in self.plan
        ]

    @property
    def rescore(self) -> str:
        """A recipe's rescoring applies where it can, and to a file of detections only when asked for."""
        config = self.config
        if config.detections and not self.given & {"rescore", "recipe"}:
            return "none"
        if config.rescore == "fuse" and "rescore" in self.given:
            self.file("shots.json")
        return "none" if config.rescore == "fuse" and not self.has("shots.json") else config.rescore

    @property
    def numerics(self) -> str:
        """As the input of a step. The device is left out, so that a run can move between machines."""
        return self.config.precision

    @cached_property
    def compute(self) -> Compute:
        from fsod_aug.runtime.device import Compute

        return Compute.choose(self.config.device, self.config.precision)

    @property
    def clip(self) -> ImageText:
        from fsod_aug.models.clip import load_clip

        return load_clip(self.config.clip.model, self.config.clip.pretrained, self.compute)

    @property
    def dino(self) -> Dino:
        from fsod_aug.models.dino import load_dino

        return load_dino(self.compute)

    def pixels(self, pictures: Sequence[Picture]) -> str:
        """Changes when one of the user's images does. Stage files hold digests of the run's own."""
        sha, home = hashlib.sha256(), os.path.abspath(self.folder.root)
        for picture in pictures:
            facts: list[Any] = [picture.file_name, picture.size, picture.note("sha256")]
            if not picture.note("sha256"):
                try:
                    status = os.stat(os.path.join(picture.root, picture.file_name))
                    facts += [
                        status.st_size,
                        None if picture.root.startswith(home + os.sep) else status.st_mtime_ns,
                    ]
                except OSError:
                    pass  # reported by whichever stage reads it
            sha.update(msgspec.json.encode(facts))
        return sha.hexdigest()

    def with_pixels(self, name: str) -> list[Any]:
        """A stage file and its images, as the input of a step."""
        return [self.file(name), self.pixels(self.read(name).images)]


def labels_digest(dataset: Dataset) -> str:
    boxes = dataset.boxes
    sha = hashlib.sha256(msgspec.json.encode([dataset.images, dataset.categories]))
    for column in (boxes.image, boxes.label, boxes.xyxy, boxes.area, boxes.crowd, boxes.difficult):
        sha.update(column.tobytes())
    return sha.hexdigest()
