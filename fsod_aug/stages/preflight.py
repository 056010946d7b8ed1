"""Faults that are cheap to find before the long work starts."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from fsod_aug.data import images
from fsod_aug.data.dataset import Picture
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import digest
from fsod_aug.runtime.progress import progress
from fsod_aug.runtime.threads import chunks, prefetch
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job


def bad_images(pictures: Sequence[Picture]) -> Iterator[UserError]:
    def faults(batch: list[Picture]) -> list[UserError]:
        found = []
        for picture in batch:
            try:
                images.verify(picture)
            except UserError as error:
                found.append(error)
        return found

    batches = list(chunks(pictures, 64))
    for found in progress(prefetch(faults, batches), "check images", len(batches), unit="batch"):
        yield from found


def shared_images(train: Sequence[Picture], test: Sequence[Picture]) -> Iterator[UserError]:
    """Test images that are also training images, under any name. Only files of equal size are read."""
    by_size: dict[int, list[Picture]] = defaultdict(list)
    for picture in test:
        with suppress(OSError):
            by_size[os.path.getsize(picture.path)].append(picture)
    for picture in train:
        with suppress(OSError):
            for twin in by_size.get(os.path.getsize(os.path.join(picture.root, picture.file_name)), ()):
                if twin.size == picture.size and digest(twin.path) == digest(picture.path):
                    other = "" if twin.path == picture.path else f", as {picture.path}"
                    yield UserError(f"{twin.path}: this test image is also in the training data{other}.")


def require_images(job: Job, name: str, pictures: Sequence[Picture]) -> None:
    def make(_: object) -> None:
        for fault in bad_images(pictures):
            raise fault

    job.folder.ensure(Step(f"check-{name}", job.pixels(pictures), make))


def require_separate_test(job: Job, train: Sequence[Picture]) -> None:
    """The standard benchmarks are taken as they are published."""
    if job.config.data.test and not job.config.benchmark.name:
        for fault in shared_images(train, job.test.images):
            raise fault


def before_training(job: Job, stage: str) -> None:
    shots, base = job.read("shots.json").images, job.read("base.json").images
    require_separate_test(job, shots + base)
    require_images(job, "shots", shots)
    if stage == "base" or job.config.method.protocol == "with_base":
        require_images(job, "base", base)
