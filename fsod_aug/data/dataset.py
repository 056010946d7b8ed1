"""The one dataset type. Labels, detections and every stage file are all a `Dataset`."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from fsod_aug.data import geometry
from fsod_aug.data.errors import UserError, hint
from fsod_aug.data.geometry import Array

Id = int | str


class Picture(msgspec.Struct, frozen=True, gc=False):
    id: Id
    root: str
    file_name: str
    width: int
    height: int
    notes: dict[str, Any] | None = None

    @property
    def path(self) -> Path:
        return Path(self.root, self.file_name)

    @property
    def stem(self) -> str:
        return stem_of(self.file_name)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def but(self, **changes: Any) -> Picture:
        return msgspec.structs.replace(self, **changes)

    def note(self, key: str) -> Any:
        return (self.notes or {}).get(key)


@dataclass(frozen=True)
class Category:
    id: Id
    name: str


@dataclass(frozen=True)
class Boxes:
    """A table with a row a box. `image` and `label` are positions in the dataset's lists."""

    image: Array
    label: Array
    xyxy: Array
    area: Array
    score: Array  # NaN for labels
    crowd: Array
    difficult: Array
    notes: Array  # None, or a dict of provenance

    @classmethod
    def of(cls, image: ArrayLike = 0, label: ArrayLike = 0, xyxy: ArrayLike = (), **columns: Any) -> Boxes:
        """A column may be one value for all rows."""
        corners = np.asarray(xyxy, dtype=float).reshape(-1, 4)
        given = {"image": image, "label": label, **columns}

        def column(name: str, default: Any, dtype: type) -> Array:
            return np.broadcast_to(np.asarray(given.get(name, default), dtype=dtype), len(corners)).copy()

        return cls(
            image=column("image", 0, int),
            label=column("label", 0, int),
            xyxy=corners,
            area=column("area", geometry.area(corners), float),
            score=column("score", np.nan, float),
            crowd=column("crowd", False, bool),
            difficult=column("difficult", False, bool),
            notes=column("notes", None, object),
        )

    @classmethod
    def join(cls, parts: Iterable[Boxes]) -> Boxes:
        tables = [cls.of(), *parts]
        return cls(*(np.concatenate([getattr(t, column.name) for t in tables]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: Array | slice | list[int]) -> Boxes:
        return Boxes(*(getattr(self, column.name)[rows] for column in fields(self)))

    def but(self, **columns: Any) -> Boxes:
        kept = {column.name: getattr(self, column.name) for column in fields(self)}
        if "xyxy" in columns:
            del kept["area"]
        return Boxes.of(**kept | columns)


@dataclass(frozen=True)
class Dataset:
    images: list[Picture]
    categories: list[Category]
    boxes: Boxes = field(default_factory=Boxes.of)
    info: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_images(cls, items: Iterable[tuple[Picture, Boxes]], categories: list[Category]) -> Dataset:
        pairs = list(items)
        boxes = Boxes.join(boxes.but(image=index) for index, (_, boxes) in enumerate(pairs))
        return cls([picture for picture, _ in pairs], categories, boxes)

    @classmethod
    def join(cls, parts: Sequence[Dataset]) -> Dataset:
        """One dataset after another, matching classes by name. Ids stay unless they clash."""
        categories = list({c.name: c for part in reversed(parts) for c in part.categories}.values())
        if len({c.id for c in categories}) < len(categories):
            categories = numbered(sorted(c.name for c in categories))
        categories.sort(key=lambda category: id_order(category.id))
        images: list[Picture] = []
        tables = []
        for part in parts:
            boxes = part.with_categories(categories).boxes
            tables.append(replace(boxes, image=boxes.image + len(images)))
            images += part.images
        if len({picture.id for picture in images}) < len(images):
            images = [picture.but(id=number) for number, picture in enumerate(images, 1)]
        return cls(images, categories, Boxes.join(tables), parts[0].info)

    @cached_property
    def names(self) -> list[str]:
        return [category.name for category in self.categories]

    @cached_property
    def sizes_wh(self) -> Array:
        return np.array([(p.width, p.height) for p in self.images], dtype=int).reshape(-1, 2)

    def frames(self) -> Boxes:
        """A box around each whole image."""
        return Boxes.of(np.arange(len(self.images)), 0, np.hstack([0 * self.sizes_wh, self.sizes_wh]))

    @cached_property
    def _rows_by_image(self) -> tuple[Array, Array]:
        order = np.argsort(self.boxes.image, kind="stable")
        return order, np.searchsorted(self.boxes.image[order], np.arange(len(self.images) + 1))

    def rows_of(self, image: int) -> Array:
        order, starts = self._rows_by_image
        return order[starts[image] : starts[image + 1]]

    def boxes_of(self, image: int) -> Boxes:
        return self.boxes[self.rows_of(image)]

    def positions_of(self, pictures: Iterable[Picture]) -> list[int | None]:
        """Where this dataset has each picture's file, whatever its id."""
        position = {(picture.root, picture.file_name): index for index, picture in enumerate(self.images)}
        return [position.get((picture.root, picture.file_name)) for picture in pictures]

    def labels(self, names: Iterable[str]) -> Array:
        """The positions of these classes; an unknown name is the user's error."""
        names = list(names)
        for name in names:
            if name not in self.names:
                source = self.info.get("source", "the dataset")
                raise UserError(f"{source}: no class named {name!r}. {hint(name, self.names)}")
        return np.array([self.names.index(name) for name in names], dtype=int)

    def is_of(self, names: Iterable[str]) -> Array:
        """Which boxes belong to these classes."""
        return np.isin(self.boxes.label, self.labels(name for name in names if name in self.names))

    def counts(self) -> dict[str, int]:
        totals = np.bincount(self.boxes.label, minlength=len(self.names))
        return dict(zip(self.names, totals.tolist(), strict=True))

    def with_boxes(self, boxes: Boxes) -> Dataset:
        return replace(self, boxes=boxes)

    def with_info(self, **info: Any) -> Dataset:
        return replace(self, info=info)

    def where(self, rows: Array) -> Dataset:
        return self.with_boxes(self.boxes[rows])

    def take(self, images: ArrayLike) -> Dataset:
        """These images, in this order, with their boxes."""
        chosen = np.asarray(images, dtype=int)
        position = np.full(len(self.images), -1)
        position[chosen] = np.arange(len(chosen))
        boxes = replace(self.boxes, image=position[self.boxes.image])
        pictures = [self.images[index] for index in chosen.tolist()]
        return replace(self, images=pictures, boxes=boxes[boxes.image >= 0])

    def labelled(self) -> Dataset:
        """Only the images that have a box other than a crowd."""
        return self.take(np.unique(self.boxes.image[~self.boxes.crowd]))

    def with_categories(self, categories: list[Category]) -> Dataset:
        """Renumber by class name; boxes of classes that are not listed go."""
        position = {category.name: index for index, category in enumerate(categories)}
        table = np.array([position.get(name, -1) for name in self.names], dtype=int)
        boxes = replace(self.boxes, label=table[self.boxes.label])
        return replace(self, categories=categories, boxes=boxes[boxes.label >= 0])

    def clipped(self) -> tuple[Dataset, dict[str, int]]:
        """Boxes cut to their images, without those of zero size, and how many were touched."""
        xyxy = geometry.clip(self.boxes.xyxy, self.sizes_wh[self.boxes.image])
        keep, cut = (
            geometry.has_size(xyxy, self.info.get("empty_side", 0)),
            (xyxy != self.boxes.xyxy).any(axis=1),
        )
        boxes = replace(self.boxes, xyxy=xyxy, area=np.where(cut, geometry.area(xyxy), self.boxes.area))
        return self.with_boxes(boxes[keep]), {
            "clipped": int((cut & keep).sum()),
            "dropped": int((~keep).sum()),
        }


def groups(keys: Array) -> list[Array]:
    """The rows of each key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def stem_of(file_name: str) -> str:
    """The name without folders or extension, whichever slash the path uses."""
    name = file_name.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] or name


def numbered(names: Iterable[str], first: int = 1) -> list[Category]:
    return [Category(number, name) for number, name in enumerate(names, first)]


def id_order(identifier: Id) -> tuple[bool, Id]:
    return isinstance(identifier, str), identifier


def seeded(seed: int, *purpose: str | int) -> np.random.Generator:
    """A generator of its own for each purpose, so that one choice never shifts another."""
    return np.random.default_rng(
        [seed, *(zlib.crc32(p.encode()) if isinstance(p, str) else p for p in purpose)]
    )
