"""`split`: the only stage that sees the novel labels of the training data."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from fsod_aug.data.dataset import Boxes, Dataset, Picture, seeded
from fsod_aug.data.errors import UserError, listing
from fsod_aug.data.geometry import Array
from fsod_aug.data.images import pictures_in
from fsod_aug.data.shots import base_set, canonical, choose_shots
from fsod_aug.stages.folder import Step
from fsod_aug.stages.job import Job, labels_digest, optional_path

log = logging.getLogger(__name__)


def _with_unlabelled(base: Dataset, folder: Path | None, taken: Dataset) -> Dataset:
    if not folder:
        return base
    first = 1 + max((picture.id for picture in taken.images if isinstance(picture.id, int)), default=0)
    known = {picture.path for picture in base.images}
    fresh = [picture for picture in pictures_in(folder) if picture.path not in known]
    extra = [
        picture.but(id=number, notes={"unlabelled": True}) for number, picture in enumerate(fresh, first)
    ]
    return replace(base, images=base.images + extra)


def _real_instances(train: Dataset, shots: Array, novel: list[str], count: int, seed: int) -> Dataset:
    """More novel boxes than the shots, which only the second paper's upper bound (Figure 5) may use."""
    boxes = train.boxes
    free = ~np.isin(boxes.image, boxes.image[shots]) & ~boxes.crowd & ~boxes.difficult
    items: list[tuple[Picture, Boxes]] = []
    for name, label in zip(novel, train.labels(novel), strict=True):
        rows = seeded(seed, "real", name).permutation(np.flatnonzero(free & (boxes.label == label)))
        firsts = np.sort(np.unique(boxes.image[rows], return_index=True)[1])[:count]
        for row in rows[firsts]:
            others = train.rows_of(boxes.image[row])
            picture = train.images[boxes.image[row]].but(id=len(items) + 1, notes={"class": name})
            items.append((picture, boxes[[row, *others[others != row]]]))
    return Dataset.from_images(items, train.categories)


def divide(job: Job) -> tuple[dict[str, Dataset], list[str]]:
    """The files to write, and what the user should know of them."""
    config, data = job.config, job.config.data
    if not data.novel:
        raise UserError(f"data.novel should list the new classes, from: {listing(job.train.names, 25)}.")
    train, repaired = job.train.clipped()
    train = canonical(train)
    novel = [train.names[label] for label in sorted(train.labels(data.novel))]
    k = None if data.shots == "all" else data.shots
    rows, offered = choose_shots(train, novel, k, config.seed, optional_path(data.shot_files))
    shots = train.where(rows).labelled()
    counts = shots.counts()
    short = {name: count for name, count in counts.items() if k and count < k}
    surplus = {name: n for name, n in offered.items() if k and data.shot_files and n > k}
    base = _with_unlabelled(base_set(train, novel), optional_path(data.unlabelled), train)
    files = {
        "shots.json": shots.with_info(
            novel=novel, shots=data.shots, counts=counts, short=short, surplus=surplus
        ),
        "base.json": base.with_info(novel=novel),
    }
    if config.synthetic.real:
        files["real.json"] = _real_instances(train, rows, novel, config.generator.count, config.seed)
    notes = [f"{len(shots.boxes)} shots on {len(shots.images)} images; {len(base.images)} base images"]
    if any(repaired.values()):
        notes.append(
            "{clipped} boxes clipped to their image, {dropped} of zero size dropped".format(**repaired)
        )
    for title, classes in (
        (f"short of {k} boxes", short),
        (f"surplus in the shot files, {k} drawn", surplus),
    ):
        if classes:
            notes.append(f"{title}: {listing((f'{name} ({n})' for name, n in classes.items()), 20)}")
    return files, notes


def commit(job: Job, files: dict[str, Dataset], notes: list[str]) -> None:
    def make(work: Path) -> None:
        for name, dataset in files.items():
            job.write(work, name, dataset, **dataset.info)
        log.info("\n".join(f"  {note}" for note in notes))

    inputs = [job.config.seed, [(labels_digest(dataset), dataset.info) for dataset in files.values()]]
    job.folder.ensure(Step("split", inputs, make, title="split", files=tuple(files)))
    job.store_keys()


def main(job: Job) -> None:
    commit(job, *divide(job))
