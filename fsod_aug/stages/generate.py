"""`generate`: pictures of the novel classes, from a generator or from a folder."""

import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsod_aug.data import images
from fsod_aug.data.classes import spoken
from fsod_aug.data.dataset import Dataset, Picture, numbered, seeded
from fsod_aug.data.errors import UserError, hint
from fsod_aug.data.files import atomic, digest, path_safe
from fsod_aug.runtime.progress import progress
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job

if TYPE_CHECKING:
    from fsod_aug.models.generator import TextToImage

log = logging.getLogger(__name__)

PATIENCE = 3  # tries for each picture wanted, before a class is given up


def from_folder(folder: Path, novel: list[str]) -> list[Picture]:
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder of pictures.")
    present = {entry.name: entry for entry in folder.iterdir() if entry.is_dir()}
    pictures = []
    for name in novel:
        own = next((present[n] for n in (name, path_safe(name), spoken(name)) if n in present), None)
        if own is None:
            raise UserError(f"{folder}: has no folder for the class {name!r}. {hint(name, present)}")
        changes = {"root": str(folder.absolute()), "notes": {"class": name}}
        pictures += [p.but(file_name=f"{own.name}/{p.file_name}", **changes) for p in images.pictures_in(own)]
    return pictures


def _generate_class(
    job: Job, work: Path, name: str, generator: Callable[[], "TextToImage"], bar: Any
) -> list[Picture]:
    """Picture n always has the same prompt and seed, and those on disk are not made again."""
    from fsod_aug.models.generator import prompt

    settings, folder = job.config.generator, f"generated/{path_safe(name)}"
    pictures: list[Picture] = []
    for start in range(0, PATIENCE * settings.count + settings.batch, settings.batch):
        numbers = range(start, start + settings.batch)
        prompts = [prompt(settings.prompts, name, number) for number in numbers]
        seeds = [int(seeded(settings.seed, "generate", name, number).integers(2**53)) for number in numbers]
        if not (done := work / folder / f".batch-{start}").exists():
            for number, image in zip(numbers, generator()(prompts, seeds), strict=True):
                if image:
                    with atomic(work / folder / f"{number:05d}.png") as scratch:
                        image.save(scratch, compress_level=1)
            done.parent.mkdir(parents=True, exist_ok=True)
            done.touch()
        for number, text, seed in zip(numbers, prompts, seeds, strict=True):
            if (path := work / (file_name := f"{folder}/{number:05d}.png")).exists():
                notes = {"class": name, "prompt": text, "seed": seed, "sha256": digest(path)}
                pictures.append(
                    Picture(0, str(job.folder.root.absolute()), file_name, *images.image_size(path), notes)
                )
        bar.update(settings.batch)
        if len(pictures) >= settings.count:
            for surplus in pictures[settings.count :]:
                (work / surplus.file_name).rename(work / folder / f".{surplus.path.name}")
            return pictures[: settings.count]
    raise UserError(
        f"{settings.model}: most pictures of {name!r} come back blank. Try other generator.prompts."
    )


def _generated(job: Job, work: Path) -> list[Picture]:
    from fsod_aug.models.generator import Diffusion

    settings = job.config.generator
    generator = cache(
        partial(Diffusion, settings.model, settings.steps, settings.guidance, settings.size, job.compute)
    )
    with progress(None, "generate", settings.count * len(job.novel), unit="picture") as bar:
        return [picture for name in job.novel for picture in _generate_class(job, work, name, generator, bar)]


def step(job: Job) -> Step:
    config, novel = job.config, job.novel
    if not novel:
        raise UserError("data.novel should list the classes to make pictures of.")
    if config.synthetic.real:
        given, source, inputs = job.read("real.json"), "real labels", job.with_pixels("real.json")
    elif config.synthetic.images:
        given, source = (
            Dataset(from_folder(Path(config.synthetic.images).expanduser(), novel), numbered(novel)),
            "folder",
        )
        inputs = [given.images, job.pixels(given.images)]
    else:
        given, source, inputs = None, config.generator.model, [config.generator, job.numerics]
    categories = job.read("shots.json").categories if job.has("shots.json") else numbered(novel)

    def make(work: Path) -> None:
        made = given or Dataset(_generated(job, work), numbered(novel))
        pictures = [picture.but(id=number) for number, picture in enumerate(made.images, 1)]
        job.write(
            work, "generated.json", Dataset(pictures, categories, made.boxes), source=source, novel=novel
        )
        log.info(f"  {len(pictures)} pictures ({source})")

    return Step("generate", [novel, categories, inputs], make, title="generate", files=("generated.json",))


def main(job: Job) -> None:
    job.folder.ensure(step(job))
