"""`predict`: detections on any pictures, rescored as in `eval`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from fsod_aug.data import images
from fsod_aug.data.coco import write_coco
from fsod_aug.data.dataset import Dataset, Picture
from fsod_aug.data.errors import UserError, listing
from fsod_aug.data.results import write_results
from fsod_aug.report.drawing import draw_boxes
from fsod_aug.runtime import processes
from fsod_aug.runtime.threads import prefetch
from fsod_aug.stages import detections, preflight, train
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job, labels_digest

log = logging.getLogger(__name__)

FOLDER = "predictions"


def _with_users_ids(job: Job, found: Dataset) -> Dataset:
    """The ids of the training data where it has every class; otherwise the head's indices stay."""
    own = job.read("shots.json") if job.has("shots.json") else None
    return found.with_categories(own.categories) if own and set(found.names) <= set(own.names) else found


def _drawn_names(pictures: Sequence[Picture]) -> list[str]:
    """JPEGs under the pictures' own names; `a.png` beside `a.jpg` keeps both endings."""
    names = [str(Path(picture.file_name).with_suffix(".jpg")) for picture in pictures]
    unique = len({name.lower() for name in names}) == len(names)
    return names if unique else [f"{picture.file_name}.jpg" for picture in pictures]


def main(job: Job) -> Dataset:
    config = job.config
    if not config.images:
        raise UserError("images= should name a picture or a folder of pictures.")
    own = (job.folder / FOLDER).absolute()
    pictures = [
        p for p in images.pictures_in(Path(config.images).expanduser()) if not p.path.is_relative_to(own)
    ]
    if not pictures:
        raise UserError(f"{config.images}: holds only pictures that `predict` drew.")
    for fault in preflight.bad_images(pictures):
        raise fault
    if "detector.weights" in job.given:
        train.valid_model(job)
    found = _with_users_ids(job, detections.Pipeline(job)(pictures))
    shown, names = found.where(found.boxes.score >= config.draw_above), _drawn_names(pictures)

    def make(work: Path) -> None:
        def draw(index: int) -> None:
            image: Image.Image = draw_boxes(images.load(pictures[index]), shown.boxes_of(index), shown.names)
            (path := work / FOLDER / names[index]).parent.mkdir(parents=True, exist_ok=True)
            image.save(path, quality=90)

        write_results(work / "predictions.json", found)
        write_coco(
            work / "predictions.coco.json", found.with_info(description="model-labelled"), job.folder.root
        )
        if config.draw:
            list(prefetch(draw, range(len(pictures))))

    inputs = [
        labels_digest(found),
        found.boxes.score.tobytes(),
        job.pixels(pictures),
        config.draw,
        config.draw_above,
    ]
    job.folder.ensure(Step("predict", inputs, make))
    if processes.rank() == 0:
        counts = listing((f"{name} {n}" for name, n in shown.counts().items() if n), 20) or "none"
        log.info(f"{len(pictures)} pictures; detections above {config.draw_above}: {counts}")
        log.info(
            f"Results: {job.folder / 'predictions.json'}" + f"\nPictures: {job.folder / FOLDER}" * config.draw
        )
    return found
