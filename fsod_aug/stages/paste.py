"""`paste`: the composites, and pasted.json, which labels them."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fsod_aug.augment import compositing
from fsod_aug.augment.compositing import Scene, Style
from fsod_aug.augment.instances import cut_out
from fsod_aug.augment.placement import pairs
from fsod_aug.data import images
from fsod_aug.data.dataset import Boxes, Dataset, Picture, seeded
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import digest
from fsod_aug.data.geometry import Array
from fsod_aug.runtime.progress import progress
from fsod_aug.runtime.threads import prefetch
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job

log = logging.getLogger(__name__)

Rng = np.random.Generator
NO_BOXES = np.zeros((0, 4))


@dataclass(frozen=True)
class Source:
    """An image with its labels, and perhaps with false positives."""

    picture: Picture
    boxes: Boxes
    false_xyxy: Array

    def scene(self) -> Scene:
        return Scene(images.load(self.picture), self.boxes)


@dataclass(frozen=True)
class Composite:
    background: Source
    notes: dict[str, Any]
    render: Callable[[Rng], Scene] | None  # None: the background joins the training set as it is


def _source(dataset: Dataset, index: int, false_xyxy: Array = NO_BOXES) -> Source:
    return Source(dataset.images[index], dataset.boxes_of(index), false_xyxy)


def _crop_paste(background: Source, instance: Source, style: Style, mask: Path | None, rng: Rng) -> Scene:
    cut = cut_out(
        images.load(instance.picture), instance.boxes.xyxy[0], images.read_image(mask) if mask else None
    )
    return compositing.crop_paste(
        background.scene(), background.false_xyxy, cut, instance.boxes.label[0], style, rng
    )


def _cbpn(background: Source, shot: Source, style: Style, rng: Rng) -> Scene:
    """The other way round: the false positive goes onto the novel image, as background."""
    region = (
        background.false_xyxy[0] if len(background.false_xyxy) else np.array([0, 0, *background.picture.size])
    )
    cut = cut_out(images.load(background.picture), region)
    return Scene(
        compositing.place(images.load(shot.picture), cut, shot.boxes.xyxy, style, rng)[0], shot.boxes
    )


def _mosaic(sources: list[Source], rng: Rng) -> Scene:
    return compositing.mosaic([source.scene() for source in sources], rng)


def _cutmix(background: Source, shot: Source, rng: Rng) -> Scene:
    return compositing.cutmix(background.scene(), shot.scene(), rng)


def _selected_backgrounds(job: Job) -> dict[str, list[Source]]:
    selected, base = job.read("selected.json"), job.read("base.json")
    names, sources, places = [], [], base.positions_of(selected.images)
    for index, picture in enumerate(selected.images):
        if picture.note("kind") != "instance":
            if (place := places[index]) is None:
                raise UserError(
                    f"{job.file('selected.json')}: {picture.file_name} is no base image. Run `select` again."
                )
            false_xyxy = np.vstack([selected.boxes_of(index).xyxy, *picture.note("avoid")])
            names.append(picture.note("class"))
            sources.append(_source(base, place, false_xyxy))
    if not job.config.paste.same_category:
        sources = [sources[index] for index in seeded(job.config.seed, "shuffle").permutation(len(sources))]
    return {name: [s for n, s in zip(names, sources, strict=True) if n == name] for name in job.novel}


def _from_shots(job: Job) -> Iterator[Composite]:
    paste, shots = job.config.paste, job.read("shots.json")
    style = Style(paste.ratio, paste.ratio_of, paste.candidates, paste.augment)
    for name, backgrounds in _selected_backgrounds(job).items():
        if paste.mode == "addition":
            yield from (Composite(background, {"class": name}, None) for background in backgrounds)
            continue
        rows = np.flatnonzero(shots.is_of([name]))
        for row, turn in pairs(
            len(rows), len(backgrounds), paste.pairing, seeded(job.config.seed, "pair", name)
        ):
            image, background = shots.boxes.image[rows[row]], backgrounds[turn]
            shot, instance = (
                _source(shots, image),
                Source(shots.images[image], shots.boxes[[rows[row]]], NO_BOXES),
            )
            trio = [backgrounds[(turn + n) % len(backgrounds)] for n in range(3)]
            render = {
                "cnpb": partial(_crop_paste, background, instance, style, None),
                "cbpn": partial(_cbpn, background, shot, style),
                "mosaic": partial(_mosaic, [*trio, shot]),
                "cutmix": partial(_cutmix, background, shot),
            }[paste.mode]
            notes = {"class": name, "instance": shot.picture.file_name}
            yield Composite(shot if paste.mode == "cbpn" else background, notes, render)


def _from_pictures(job: Job) -> Iterator[Composite]:
    synthetic, selected, pool = job.config.synthetic, job.read("selected.json"), job.backgrounds()
    style = Style(synthetic.ratio, synthetic.ratio_of, synthetic.candidates, job.config.paste.augment)
    order = seeded(job.config.seed, "backgrounds").permutation(len(pool.images))
    chosen = [index for index, picture in enumerate(selected.images) if picture.note("kind") == "instance"]
    for turn, index in enumerate(chosen):
        instance = _source(selected, index)
        notes = {"class": instance.picture.note("class"), "instance": instance.picture.file_name}
        if synthetic.cutout == "whole":
            yield Composite(Source(instance.picture, instance.boxes.but(score=np.nan), NO_BOXES), notes, None)
            continue
        background = _source(pool, order[turn % len(order)])
        mask = job.folder / instance.picture.note("mask") if instance.picture.note("mask") else None
        yield Composite(background, notes, partial(_crop_paste, background, instance, style, mask))


def _make(job: Job, work: Path) -> None:
    composites = [*_from_shots(job), *_from_pictures(job)]
    uses: Counter[str] = Counter()
    names = []
    for composite in composites:
        # The stem stays the background's; a second use goes into a folder of its own.
        stem = composite.background.picture.stem
        uses[stem.lower()] += 1
        names.append(
            f"pasted/{stem}.jpg" if uses[stem.lower()] == 1 else f"pasted/{uses[stem.lower()]}/{stem}.jpg"
        )

    def write(index: int) -> tuple[Picture, Boxes]:
        composite, path = composites[index], work / names[index]
        source = composite.background
        notes = composite.notes | {"background": source.picture.file_name}
        if composite.render is None:
            return source.picture.but(id=index + 1, notes=notes), source.boxes
        scene = composite.render(seeded(job.config.seed, "paste", index))
        path.parent.mkdir(parents=True, exist_ok=True)
        scene.image.save(path, quality=95, subsampling=0)
        root = str(job.folder.root.absolute())
        return Picture(
            index + 1, root, names[index], *scene.image.size, notes | {"sha256": digest(path)}
        ), scene.boxes

    items = progress(prefetch(write, range(len(composites))), "paste", len(composites), unit="image")
    pasted = Dataset.from_images(items, job.read("shots.json").categories)
    job.write(work, "pasted.json", pasted, novel=job.novel, paste=job.config.paste)
    log.info(f"  {len(composites)} composites in {job.folder / 'pasted'}")


def main(job: Job) -> None:
    config = job.config
    inputs = [config.seed, config.paste, job.with_pixels("selected.json"), job.with_pixels("shots.json")]
    inputs += (
        [config.synthetic, job.with_pixels("base.json")]
        if "generate" in job.plan
        else [job.file("base.json")]
    )
    job.folder.ensure(Step("paste", inputs, partial(_make, job), title="paste", files=("pasted.json",)))
