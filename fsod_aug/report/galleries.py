"""What each gallery of the report shows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

import numpy as np

from fsod_aug.data.dataset import Boxes, Dataset
from fsod_aug.data.geometry import Array
from fsod_aug.metrics.errors import IGNORED, RIGHT
from fsod_aug.report.page import Tile

MOST = 20


def _in_turn(tiles: Iterable[tuple[object, Tile]]) -> list[Tile]:
    """The classes take turns, so that a full gallery still shows each."""
    by_class = defaultdict(list)
    for key, tile in tiles:
        by_class[key].append(tile)
    return [tile for tile in chain(*zip_longest(*by_class.values())) if tile][:MOST]


def _box_tiles(dataset: Dataset, rows: Sequence[int] | Array, captions: Iterable[str]) -> list[Tile]:
    boxes = dataset.boxes
    return _in_turn(
        (
            boxes.label[row],
            Tile(dataset.images[boxes.image[row]], boxes[[row]], dataset.names, caption, zoom=True),
        )
        for row, caption in zip(rows, captions, strict=True)
    )


def novel_boxes(dataset: Dataset, novel: Sequence[str]) -> list[Tile]:
    rows = np.flatnonzero(dataset.is_of(novel) & ~dataset.boxes.crowd)
    return _box_tiles(dataset, rows, (dataset.images[image].file_name for image in dataset.boxes.image[rows]))


def harvested(dataset: Dataset, novel: Sequence[str], doubtful: bool) -> list[Tile]:
    """In the order found and not by score, so that the weak ones show too."""
    boxes = dataset.boxes
    rows = np.flatnonzero(dataset.is_of(novel) & ~np.isnan(boxes.score) & (boxes.crowd == doubtful))
    captions = (
        f"belief {boxes.notes[r]['belief']:.2f}; {dataset.images[boxes.image[r]].file_name}" for r in rows
    )
    return _box_tiles(dataset, rows, captions)


def _screened(picture_name: str, note: dict | None) -> str:
    return (
        f"CLIP's best novel score {note['clip']:.2f}; {picture_name}"
        if note
        else f"not screened; {picture_name}"
    )


def kept(selected: Dataset) -> list[Tile]:
    boxes = selected.boxes
    rows = [row for row in range(len(boxes)) if selected.images[boxes.image[row]].note("kind") != "instance"]
    return _box_tiles(
        selected, rows, (_screened(selected.images[boxes.image[r]].file_name, boxes.notes[r]) for r in rows)
    )


def dropped(selected: Dataset, base: Dataset) -> list[Tile]:
    pictures = {picture.id: picture for picture in base.images}
    return _in_turn(
        (
            entry["class"],
            Tile(
                picture := pictures[entry["image_id"]],
                Boxes.of(0, base.names.index(entry["class"]), entry["xyxy"], score=entry["score"]),
                base.names,
                _screened(picture.file_name, entry),
                zoom=True,
            ),
        )
        for entry in selected.info.get("rejected", [])
    )


def composites(pasted: Dataset) -> list[Tile]:
    return _in_turn(
        (
            p.note("class"),
            Tile(p, pasted.boxes_of(i), pasted.names, f"{p.note('class')} on {p.note('background')}"),
        )
        for i, p in enumerate(pasted.images)
    )


def worst_detections(found: Dataset, verdicts: list[str], novel: Sequence[str]) -> list[Tile]:
    wrong = found.is_of(novel) & ~np.isin(verdicts, [RIGHT, IGNORED])
    rows = [row for row in np.argsort(-found.boxes.score, kind="stable") if wrong[row]][: MOST * 5]
    return _box_tiles(
        found, rows, (f"{verdicts[r]}; {found.images[found.boxes.image[r]].file_name}" for r in rows)
    )[:10]


def worst_misses(truth: Dataset, found_at: Array, novel: Sequence[str]) -> list[Tile]:
    boxes = truth.boxes
    missed = np.flatnonzero(truth.is_of(novel) & np.isinf(found_at) & ~boxes.difficult & ~boxes.crowd)
    rows = missed[np.argsort(-boxes.area[missed], kind="stable")]
    return _box_tiles(truth, rows, (truth.images[image].file_name for image in boxes.image[rows]))[:10]
