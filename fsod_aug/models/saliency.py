"""Where a picture's main object is: by DINOv2, by an ONNX model of the user's, or from mask files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from fsod_aug.augment.masks import common_direction, object_map
from fsod_aug.data import images
from fsod_aug.data.dataset import Picture
from fsod_aug.data.errors import UserError, first_line
from fsod_aug.data.geometry import Array
from fsod_aug.models.crops import IMAGENET_MEAN, IMAGENET_STD
from fsod_aug.models.dino import load_dino
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.threads import infer

MapOf = Callable[[Picture], Array]  # a map of the picture's size, above 0.5 on the object


class Saliency(Protocol):
    def for_class(self, name: str, pictures: Sequence[Picture]) -> MapOf:
        """`pictures` are all those of the class, the likeliest to be asked for first."""


def _stretched(values: Array, size: tuple[int, int]) -> Array:
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))


class SharedObject:
    """Finds what the pictures of a class have in common, in DINOv2's patch features."""

    EXAMPLES = 20

    def __init__(self, compute: Compute) -> None:
        self.dino = load_dino(compute)

    def for_class(self, name: str, pictures: Sequence[Picture]) -> MapOf:
        examples = pictures[: self.EXAMPLES]
        summaries, grids = zip(
            *infer(lambda picture: self.dino.patches(images.load(picture)), examples), strict=True
        )
        direction = common_direction(np.array(summaries), grids)
        known = {picture.path: grid for picture, grid in zip(examples, grids, strict=True)}

        def map_of(picture: Picture) -> Array:
            image = images.load(picture)
            if np.ptp(np.asarray(image), axis=(0, 1)).max() < 8:  # position alone would make a pattern
                return np.zeros(picture.size[::-1])
            grid = known[picture.path] if picture.path in known else self.dino.patches(image)[1]
            return _stretched(object_map(grid, direction), picture.size)

        return map_of


class OnnxModel:
    """BASNet, U2-Net, BiRefNet, DeepLab and their like: an ImageNet-normalised picture in, a map out."""

    DEFAULT_SIDE = 320

    def __init__(self, path: Path) -> None:
        import onnxruntime

        try:
            self.session = onnxruntime.InferenceSession(
                str(path), providers=onnxruntime.get_available_providers()
            )
        except Exception as error:
            raise UserError(f"{path}: cannot be read as an ONNX model: {first_line(error)}") from error
        self.input = self.session.get_inputs()[0]
        if len(self.input.shape) != 4 or self.input.type != "tensor(float)":
            raise UserError(f"{path}: its input should be float32 of the shape [1, 3, height, width].")

    def _map_of(self, picture: Picture) -> Array:
        height, width = (
            side if isinstance(side, int) else self.DEFAULT_SIDE for side in self.input.shape[2:]
        )
        pixels = np.asarray(images.load(picture).resize((width, height), Image.Resampling.BILINEAR)) / 255
        batch = ((pixels - IMAGENET_MEAN) / IMAGENET_STD).transpose(2, 0, 1)[None].astype(np.float32)
        output = self.session.run(None, {self.input.name: batch})[0]
        maps = output.reshape(-1, *output.shape[-2:])
        if len(maps) > 1:  # a map a class, the background first
            return _stretched(maps.argmax(axis=0) > 0, picture.size)
        is_logits = maps.min() < 0 or maps.max() > 1
        return _stretched(maps[0] + 0.5 * is_logits, picture.size)

    def for_class(self, name: str, pictures: Sequence[Picture]) -> MapOf:
        return self._map_of


class MaskFiles:
    """`CLASS/NAME.png` for each picture `CLASS/NAME.*`, bright on the object."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _map_of(self, picture: Picture) -> Array:
        path = self.folder / picture.path.parent.name / f"{picture.stem}.png"
        if not path.is_file():
            raise UserError(f"{path}: the mask of {picture.file_name} is missing.")
        values = np.asarray(images.read_image(path)).max(axis=2)
        return _stretched(values / max(values.max(), 1), picture.size)

    def for_class(self, name: str, pictures: Sequence[Picture]) -> MapOf:
        return self._map_of


def load_saliency(source: str, compute: Compute) -> Saliency:
    if source == "dino":
        return SharedObject(compute)
    path = Path(source).expanduser()
    if path.is_dir():
        return MaskFiles(path)
    if path.suffix.lower() != ".onnx" or not path.is_file():
        raise UserError(
            f"{source}: give dino, none, a folder of masks, or an .onnx file (other model files can run code)."
        )
    return OnnxModel(path)
