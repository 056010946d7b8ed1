"""Running an image encoder on many boxes, with each image decoded once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from PIL import Image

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


def square_crop(image: Image.Image, xyxy: Array, side: int, margin: float = 0.0) -> Image.Image:
    """The box, widened by `margin` of its size on each side, and stretched to a square."""
    reach = (xyxy[2:] - xyxy[:2]) * margin
    box = geometry.pixel_box(xyxy + np.concatenate([-reach, reach]), image.size)
    return image.crop(box).resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3)


def normalised(
    photos: Sequence[Image.Image], mean: Sequence[float], std: Sequence[float], compute: Compute
) -> torch.Tensor:
    """Equal-sized images as a channels-last batch; `mean` and `std` are on a scale of 0 to 1."""
    pixels = compute.upload(torch.from_numpy(np.stack([np.asarray(photo) for photo in photos])))
    shift, scale = (255 * torch.tensor(v, device=compute.device).repeat(pixels.shape[2]) for v in (mean, std))
    return (pixels.flatten(2) - shift).div_(scale).to(compute.dtype).view(pixels.shape).permute(0, 3, 1, 2)


def encode_boxes(
    encode: Callable[[list[Image.Image]], torch.Tensor],
    cut: Callable[[Image.Image, Array], Image.Image],
    pictures: Sequence[Picture],
    boxes: Boxes,
    batch: int,
    title: str,
    load: Loader = images.load,
) -> Array:
    """One unit-length row for each of at least one box."""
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

    def crops(rows: list[int]) -> Iterator[Image.Image]:
        index, image = -1, None
        for row in rows:
            if image is None or boxes.image[row] != index:
                index = boxes.image[row]
                image = load(pictures[index])
            yield cut(image, boxes.xyxy[row])

    def run(rows: list[int]) -> Array:
        features = torch.cat([encode(part) for part in chunks(crops(rows), 2 * batch)])
        return torch.nn.functional.normalize(features.float(), dim=1).cpu().numpy()

    work = list(jobs())
    features = np.concatenate(list(progress(infer(run, work), title, len(work), unit="batch")))
    return features[np.argsort(np.concatenate(by_image))]
