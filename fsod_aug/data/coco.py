"""COCO JSON: users' label files and our stage files."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fsod_aug.data import geometry
from fsod_aug.data.dataset import Boxes, Category, Dataset, Id, Picture, id_order
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import FORMAT_VERSION, read_json, require_known_format, write_json
from fsod_aug.data.images import image_size

RawId = int | float | str


class RawImage(msgspec.Struct, gc=False):
    id: RawId
    file_name: str
    width: float | None = None
    height: float | None = None
    image_root: int = 0
    fsod_aug: dict[str, Any] | None = None


class RawCategory(msgspec.Struct, gc=False):
    id: RawId
    name: str | int
    supercategory: str | int | None = None


class RawAnnotation(msgspec.Struct, gc=False):
    image_id: RawId
    category_id: RawId
    bbox: tuple[float, float, float, float]
    id: RawId | None = None
    area: float | None = None
    score: float | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    fsod_aug: dict[str, Any] | None = None


class RawFile(msgspec.Struct):
    images: list[RawImage]
    categories: list[RawCategory]
    annotations: list[RawAnnotation]
    info: Any = None


def clean_id(raw: RawId) -> Id:
    """7, 7.0 and "7" are one id."""
    if isinstance(raw, int):
        return raw
    if isinstance(raw, float):
        return int(raw) if raw.is_integer() else str(raw)
    return int(raw) if raw.isdecimal() and len(raw) < 19 and str(int(raw)) == raw else raw


def require_unique(path: Path, what: str, values: Sequence[Any]) -> None:
    if len(set(values)) < len(values):
        raise UserError(f"{path}: duplicate {what} {Counter(values).most_common(1)[0][0]!r}.")


def _positions(path: Path, what: str, ids: list[RawId], known: Sequence[Id]) -> list[int]:
    position: dict[RawId, int] = {identifier: index for index, identifier in enumerate(known)}
    try:
        return [position[i] if i in position else position[clean_id(i)] for i in ids]
    except KeyError as error:
        raise UserError(f"{path}: an annotation has {what} {error}, which the file does not list.") from None


def boxes_of(path: Path, rows: Sequence[RawAnnotation], image: list[int], label: list[int]) -> Boxes:
    xywh = np.fromiter((v for row in rows for v in row.bbox), float, 4 * len(rows)).reshape(-1, 4)
    if not np.isfinite(xywh).all():
        raise UserError(f"{path}: annotation {np.isfinite(xywh).all(axis=1).argmin()} has no finite bbox.")
    area = np.array([row.area for row in rows], dtype=float)
    return Boxes.of(
        image,
        label,
        geometry.xywh_to_xyxy(xywh),
        area=np.where(np.isnan(area), xywh[:, 2] * xywh[:, 3], area),
        score=[row.score for row in rows],
        crowd=[row.iscrowd for row in rows],
        difficult=[row.difficult for row in rows],
        notes=[row.fsod_aug for row in rows],
    )


def _categories(path: Path, raw: RawFile) -> list[Category]:
    """In order of id, without the unused parent category that Roboflow adds."""
    require_unique(path, "category id", [clean_id(c.id) for c in raw.categories])
    used = {clean_id(i) for i in {row.category_id for row in raw.annotations}}
    kept = [
        Category(clean_id(c.id), str(c.name).strip())
        for c in raw.categories
        if clean_id(c.id) in used
        or c.supercategory == c.name
        or not any(other.supercategory == c.name for other in raw.categories)
    ]
    if not all(category.name for category in kept):
        raise UserError(f"{path}: a category has an empty name.")
    require_unique(path, "class name", [category.name for category in kept])
    return sorted(kept, key=lambda category: id_order(category.id))


def _image_folder(path: Path, file_names: list[str]) -> Path:
    """Where the usual exports keep their images; the file's own folder if none has them."""
    here, split = path.parent, path.stem.rpartition("_")[2]
    places = [here, here / "images", here / "data", here / split, here / "images" / split]
    places += [here.parent / name for name in (split, f"images/{split}", "images", "JPEGImages", "")]
    return next((p for p in places if any((p / name).is_file() for name in file_names[:20])), here)


def read_coco(path: Path, images: Path | None = None) -> Dataset:
    raw: RawFile = read_json(path, RawFile)
    info = raw.info if isinstance(raw.info, dict) and "image_roots" in raw.info else {}
    require_known_format(path, info.get("format_version", FORMAT_VERSION))
    names = [image.file_name.replace("\\", "/") for image in raw.images]
    stored = [path.parent / root for root in info.get("image_roots", [])]
    roots = [images] * max(len(stored), 1) if images else stored or [_image_folder(path, names)]
    folders = [os.path.abspath(root) for root in roots]
    pictures = []
    for image, name in zip(raw.images, names, strict=True):
        root = folders[image.image_root if stored else 0]
        known = int(image.width or 0), int(image.height or 0)
        size = known if min(known) > 0 else image_size(Path(root, name))
        pictures.append(Picture(clean_id(image.id), root, name, *size, image.fsod_aug))
    ids = [picture.id for picture in pictures]
    require_unique(path, "image id", ids)
    require_unique(path, "annotation id", [row.id for row in raw.annotations if row.id is not None])
    categories = _categories(path, raw)
    boxes = boxes_of(
        path,
        raw.annotations,
        _positions(path, "image_id", [row.image_id for row in raw.annotations], ids),
        _positions(path, "category_id", [r.category_id for r in raw.annotations], [c.id for c in categories]),
    )
    return Dataset(pictures, categories, boxes, info | {"source": str(path), "metric": "coco"})


class _Annotation(msgspec.Struct, gc=False, omit_defaults=True):
    id: int
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...]
    area: float
    iscrowd: int
    difficult: int = 0
    score: float | None = None
    fsod_aug: dict[str, Any] | None = None


def write_coco(path: Path, dataset: Dataset, home: Path | None = None) -> None:
    """Image folders inside `home`, where the file will live, are stored relative so that it can move."""
    home = Path(os.path.abspath(home or path.parent))
    roots = {root: n for n, root in enumerate(dict.fromkeys(picture.root for picture in dataset.images))}
    stored = [Path(r).relative_to(home).as_posix() if Path(r).is_relative_to(home) else r for r in roots]
    images = [
        {"id": p.id, "file_name": p.file_name, "width": p.width, "height": p.height}
        | ({"image_root": roots[p.root]} if roots[p.root] else {})
        | ({"fsod_aug": p.notes} if p.notes else {})
        for p in dataset.images
    ]
    boxes = dataset.boxes
    annotations = map(
        _Annotation,
        range(1, len(boxes) + 1),
        np.array([picture.id for picture in dataset.images], dtype=object)[boxes.image],
        np.array([category.id for category in dataset.categories], dtype=object)[boxes.label],
        zip(*geometry.xyxy_to_xywh(boxes.xyxy).T.tolist(), strict=True),
        boxes.area.tolist(),
        boxes.crowd.astype(int).tolist(),
        boxes.difficult.astype(int).tolist(),
        np.where(np.isnan(boxes.score), np.array(None), boxes.score).tolist(),
        boxes.notes,
    )
    content = {
        "info": dataset.info | {"format_version": FORMAT_VERSION, "image_roots": stored},
        "licenses": [],
        "categories": dataset.categories,
        "images": images,
        "annotations": list(annotations),
    }
    write_json(path, content)
