"""Running an image encoder on many boxes, with each image decoded once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from fsod_aug.data import geometry, images
from fsod_aug.data.dataset import Boxes, Picture, groups
from fsod_aug.data.geometry import Array
from fsod_aug.runtime.device import Compute
from fsod_aug.runtime.progress import progress
from fsod_aug.runtime.threads import chunks, infer

BATCH = {"cpu": 16, "cuda": 256}
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Loader = Callable[[Picture], Image.Image]


class CropEncoder(Protocol):
    def encode_boxes(
        self, pictures: Sequence[Picture], boxes: Boxes, margin: float = 0.0, load: Loader = images.load
    ) -> Array:
        """A unit-length row for each box."""


def pixels_of(image: Image.Image, compute: Compute) -> Tensor:
    """A channels-last batch of one RGB image, in bytes, on the device."""
    return compute.upload(torch.from_numpy(np.array(image)))[None].permute(0, 3, 1, 2)


def resized(pixels: Tensor, height: int, width: int) -> Tensor:
    """As Pillow's bicubic filter. Only the CPU resizes bytes."""
    pixels = pixels if pixels.is_cpu else pixels.float()
    return F.interpolate(pixels, (height, width), mode="bicubic", antialias=True).clamp_(0, 255)


def square_crop(pixels: Tensor, xyxy: Array, side: int, margin: float = 0.0) -> Tensor:
    """The box, widened by `margin` of its size on each side, and stretched to a square."""
    reach, size = (xyxy[2:] - xyxy[:2]) * margin, (pixels.shape[3], pixels.shape[2])
    x0, y0, x1, y1 = geometry.pixel_box(xyxy + np.concatenate([-reach, reach]), size)
    return resized(pixels[..., y0:y1, x0:x1].contiguous(memory_format=torch.channels_last), side, side)


def normalised(pixels: Tensor, mean: Sequence[float], std: Sequence[float], dtype: torch.dtype) -> Tensor:
    """`mean` and `std` are on a scale of 0 to 1. Whole rows at a time are faster than three channels."""
    rows = pixels.permute(0, 2, 3, 1)
    shift, scale = (255 * torch.tensor(v, device=rows.device).repeat(rows.shape[2]) for v in (mean, std))
    return (rows.flatten(2) - shift).div_(scale).to(dtype).view(rows.shape).permute(0, 3, 1, 2)


def encode_boxes(
    encode: Callable[[Tensor], Tensor],
    cut: Callable[[Tensor, Array], Tensor],
    pictures: Sequence[Picture],
    boxes: Boxes,
    compute: Compute,
    title: str,
    load: Loader = images.load,
) -> Array:
    """One unit-length row for each of at least one box. An image goes to the device once, and is cut there."""
    batch = BATCH.get(compute.device.type, 16)
    by_image = groups(boxes.image)

    def jobs() -> Iterator[list[int]]:
        job: list[int] = []
        for rows in by_image:
            job += rows.tolist()
            if len(job) >= batch * 0.75:
                yield job
                job = []
        if job:
            yield job

    def crops(rows: list[int]) -> Iterator[Tensor]:
        index, image = -1, None
        for row in rows:
            if image is None or boxes.image[row] != index:
                index = boxes.image[row]
                image = pixels_of(load(pictures[index]), compute)
            yield cut(image, boxes.xyxy[row])

    def run(rows: list[int]) -> Array:
        features = torch.cat([encode(torch.cat(part)) for part in chunks(crops(rows), 2 * batch)])
        return F.normalize(features.float(), dim=1).cpu().numpy()

    work = list(jobs())
    features = np.concatenate(list(progress(infer(run, work), title, len(work), unit="batch")))
    return features[np.argsort(np.concatenate(by_image))]
