"""Freezing K boxes a class, and hiding the novel labels from everything else."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fsod_aug.data import geometry
from fsod_aug.data.coco import read_coco
from fsod_aug.data.dataset import Dataset, seeded, stem_of
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import read_lines
from fsod_aug.data.geometry import Array


def canonical(dataset: Dataset) -> Dataset:
    """Images by file name and boxes by place, so that the file's order never matters."""
    ordered = dataset.take(sorted(range(len(dataset.images)), key=lambda i: dataset.images[i].file_name))
    boxes = ordered.boxes
    return ordered.where(np.lexsort((boxes.label, *boxes.xyxy.T[::-1], boxes.image)))


def base_set(dataset: Dataset, novel: Sequence[str]) -> Dataset:
    """The images that have a base box. Any other image would give a novel object away."""
    return dataset.where(~dataset.is_of(novel)).labelled()


def draw(dataset: Dataset, rows: Array, k: int, rng: np.random.Generator) -> Array:
    """Up to `k` of `rows`, which lie in order of image.

    Objects left out of a chosen image are learnt as background, so whole images that fit come
    first, and those with a difficult object last.
    """
    _, starts, counts = np.unique(dataset.boxes.image[rows], return_index=True, return_counts=True)
    if len(rows) <= k:
        return rows
    hard = np.logical_or.reduceat(dataset.boxes.difficult[rows], starts)
    order = rng.permutation(len(starts))
    order = order[np.argsort(hard[order], kind="stable")]
    chosen: list[int] = []
    for image in order:
        if counts[image] <= k - len(chosen) and not hard[image]:
            chosen += rows[starts[image] : starts[image] + counts[image]].tolist()
        if len(chosen) == k:
            return np.array(chosen)
    rest = np.concatenate([rng.permutation(rows[starts[i] : starts[i] + counts[i]]) for i in order])
    rest = rest[~np.isin(rest, chosen)]
    return np.append(chosen, rest[np.argsort(dataset.boxes.difficult[rest], kind="stable")])[:k].astype(int)


def shot_file(folder: Path, name: str, k: int, seed: int) -> Path:
    """Seed N lies in `seedN/`, seed 0 perhaps in the root; `folder` may also be one seed's own."""
    places = [folder / f"seed{seed}"]
    if seed == 0 or not any(folder.glob("seed[0-9]*/")):
        places.append(folder)
    names = (f"box_{k}shot_{name}_train.txt", f"full_box_{k}shot_{name}_trainval.json")
    for path in (place / file for place in places for file in names):
        if path.is_file():
            return path
    raise UserError(f"{folder}: has neither {names[0]} nor {names[1]} for seed {seed}.")


def listed_rows(dataset: Dataset, rows: Array, name: str, path: Path, stems: dict[str, int]) -> Array:
    """Those of a class's `rows` that a vocsplit or cocosplit file names."""

    def image_of(file_name: str) -> int:
        if stem_of(file_name) not in stems:
            raise UserError(f"{path}: lists {file_name}, which is not in the training data.")
        return stems[stem_of(file_name)]

    if path.suffix == ".txt":
        return rows[np.isin(dataset.boxes.image[rows], [image_of(line) for line in read_lines(path)])]
    listed, _ = read_coco(path).clipped()
    boxes = listed.boxes[listed.is_of([name]) & ~listed.boxes.crowd]
    found = []
    for image, xyxy in zip(boxes.image, boxes.xyxy, strict=True):
        file_name = listed.images[image].file_name
        near = rows[dataset.boxes.image[rows] == image_of(file_name)]
        overlap = geometry.iou(dataset.boxes.xyxy[near], xyxy)
        if overlap.max(initial=0) < 0.9:
            raise UserError(f"{path}: a {name} box on {file_name} is not in the training data.")
        found.append(near[overlap.argmax()])
    return np.unique(found).astype(int)


def choose_shots(
    dataset: Dataset, novel: Sequence[str], k: int | None, seed: int, folder: Path | None = None
) -> tuple[Array, dict[str, int]]:
    """The rows of the shots in a canonical dataset, and how many boxes each class had to choose from.

    With `k` None every novel box is a shot, and each base class gets as many as the largest.
    """
    usable = ~dataset.boxes.crowd
    stems = {picture.stem: index for index, picture in enumerate(dataset.images)} if folder else {}
    counts = np.bincount(dataset.boxes.label[usable], minlength=len(dataset.names))
    wanted = k or int(counts[dataset.labels(novel)].max())
    chosen, offered = [], {}
    for label, name in enumerate(dataset.names):
        rows = np.flatnonzero(usable & (dataset.boxes.label == label))
        if name in novel and len(rows) < (k or 1) and not folder:
            source = dataset.info.get("source")
            raise UserError(
                f"{source}: novel class {name!r} has {len(rows)} usable boxes, fewer than {k or 1}."
            )
        if folder and (len(rows) or name in novel):
            path = shot_file(folder, name, wanted, seed)
            rows = listed_rows(dataset, rows, name, path, stems)
            if name in novel and not len(rows):
                raise UserError(f"{path}: names no box of the novel class {name!r}.")
        offered[name] = len(rows)
        chosen.append(draw(dataset, rows, wanted, seeded(seed, "shots", name)))
    return np.sort(np.concatenate(chosen)), offered
