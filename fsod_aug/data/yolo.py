"""YOLO labels, in the Ultralytics and Darknet layouts."""

import os
from pathlib import Path

import numpy as np
import yaml

from fsod_aug.data.dataset import Boxes, Dataset, Picture, numbered, stem_of
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import read_lines, read_text, read_yaml
from fsod_aug.data.images import image_names, image_size

NAME_FILES = ("data.yaml", "dataset.yaml", "*.names", "classes.txt", "*darknet.labels", "*.yaml", "*.yml")
SPLITS = {"train": ("train",), "test": ("test", "val", "valid")}


def names_file(folder: Path) -> Path | None:
    """The file that names the classes, in this folder or up to two above it."""
    folder = Path(os.path.abspath(folder))
    found = (
        file for place in (folder, *folder.parents[:2]) for p in NAME_FILES for file in sorted(place.glob(p))
    )
    return next((file for file in found if not _is_yaml(file) or "names:" in read_text(file)), None)


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def _names(path: Path) -> list[str]:
    if not _is_yaml(path):
        return read_lines(path)
    read_yaml(path)  # for its errors; the second reading keeps a class named `no` or `007` as text
    content = yaml.load(read_text(path), yaml.BaseLoader)
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(f"{path}: `names` should list the classes, numbered from 0 without gaps.")
    return names


def _split_sources(path: Path, role: str) -> list[Path]:
    """The image folders or lists that a data.yaml gives for training or testing."""
    content = read_yaml(path)
    roots = [path.parent / str(content.get("path") or ""), path.parent]
    for key in SPLITS[role]:
        entries = content.get(key) or []
        found = []
        for entry in entries if isinstance(entries, list) else [entries]:
            entry = str(entry).replace("\\", "/")  # Roboflow's begin with a needless ../
            places = [root / name for root in roots for name in (entry.removeprefix("../"), entry)]
            found.append(next((place for place in places if place.exists()), None))
        if found and all(found):
            return [place for place in found if place]
    raise UserError(f"{path}: `{'` or `'.join(SPLITS[role][:2])}` should name images that exist.")


def _listed(path: Path) -> list[Path]:
    """A list's paths are those of the machine that wrote it: keep the longest tail that fits here."""
    files = []
    for line in read_lines(path):
        parts = Path(line.replace("\\", "/")).parts
        tails = [path.parent.joinpath(*parts[start:]) for start in range(len(parts))]
        files.append(next((tail for tail in tails if tail.exists() or _label_file(tail).exists()), tails[0]))
    return files


def _label_file(image: Path) -> Path:
    parts = list(image.with_suffix(".txt").parts)
    if "images" in parts and not image.with_suffix(".txt").exists():
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def _files(source: Path, images: Path | None) -> list[tuple[Path, Path]]:
    """(image, label file) pairs. A Darknet export may keep its images apart from its labels."""
    listed = [source / name for name in image_names(source)] if source.is_dir() else _listed(source)
    if listed and all(file.exists() for file in listed[:20]) and not images:
        return [(file, _label_file(file)) for file in listed]
    folder = images or next((p / "images" for p in source.parents[:2] if (p / "images").is_dir()), source)
    by_stem = {stem_of(name): folder / name for name in image_names(folder)}
    if listed:
        return [(by_stem.get(file.stem, file), _label_file(file)) for file in listed]
    labels = {file.stem: file for file in source.rglob("*.txt")}
    return [(file, labels.get(stem, source / f"{stem}.txt")) for stem, file in by_stem.items()]


def _boxes(path: Path, classes: int, size: tuple[int, int]) -> Boxes:
    labels, corners = [], []
    for number, line in enumerate(read_text(path).splitlines() if path.exists() else [], 1):
        try:
            values = np.array(line.split(), dtype=float)
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from error
        if not len(values):
            continue
        if len(values) < 5 or len(values) % 2 == 0:
            raise UserError(f"{path}, line {number}: expected a class, then a box of 4 numbers or a polygon.")
        if not (values[0].is_integer() and 0 <= values[0] < classes):
            raise UserError(f"{path}, line {number}: class {values[0]:g} is not one of the {classes} named.")
        if not (np.abs(values[1:] - 0.5) <= 1.5).all():
            raise UserError(f"{path}, line {number}: coordinates should be shares of the image, from 0 to 1.")
        points = values[1:].reshape(-1, 2)
        if len(points) == 2:
            points = points[0] + np.outer([-0.5, 0.5], points[1])
        labels.append(int(values[0]))
        corners.append(np.concatenate([points.min(axis=0) * size, points.max(axis=0) * size]).round(2))
    return Boxes.of(0, labels, corners)


def read_yolo(path: Path, images: Path | None = None, role: str = "train") -> Dataset:
    """`path` is a data.yaml, an image list or a folder. `role` picks the split of a whole dataset."""
    path = Path(os.path.abspath(path))
    described = path if _is_yaml(path) else names_file(path if path.is_dir() else path.parent)
    if described is None:
        raise UserError(f"{path}: found no data.yaml, *.names or classes.txt that names the classes.")
    names = _names(described)
    if len(set(names)) < len(names):
        raise UserError(f"{described}: names a class twice.")
    whole = path.parent if path.suffix in (".data", ".names") else path
    if _is_yaml(described) and whole in (described, described.parent):
        sources = _split_sources(described, role)
    else:
        sources = [next((p for key in SPLITS[role] if (p := whole / f"{key}.txt").is_file()), whole)]
    pairs = sorted({pair for source in sources for pair in _files(source, images)})
    if not any(labels.exists() for _, labels in pairs):
        raise UserError(f"{path}: found no image with a label file. data.images names the image folder.")
    root = os.path.commonpath([os.path.abspath(file.parent) for file, _ in pairs])
    items = []
    for number, (file, labels) in enumerate(pairs, 1):
        size = image_size(file)
        picture = Picture(number, root, Path(os.path.relpath(file, root)).as_posix(), *size)
        items.append((picture, _boxes(labels, len(names), size)))
    return Dataset.from_images(items, numbered(names, first=0)).with_info(source=str(path), metric="coco")


def write_yolo(folder: Path, dataset: Dataset, split: str = "train") -> None:
    """Labels and data.yaml for images that lie in `folder/images/<split>`. YOLO has no crowds."""
    (folder / "labels" / split).mkdir(parents=True, exist_ok=True)
    for index, picture in enumerate(dataset.images):
        boxes = dataset.boxes_of(index)
        boxes = boxes[~boxes.crowd]
        shares = boxes.xyxy / np.tile(picture.size, 2)
        rows = np.hstack([(shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]])
        lines = [
            f"{n} {' '.join(f'{v:.8f}' for v in row)}\n" for n, row in zip(boxes.label, rows, strict=True)
        ]
        (folder / "labels" / split / f"{picture.stem}.txt").write_text("".join(lines))
    held_out = "val" if (folder / "labels" / "val").is_dir() else "train"
    content = {"train": "images/train", "val": f"images/{held_out}", "names": dict(enumerate(dataset.names))}
    (folder / "data.yaml").write_text(yaml.safe_dump(content, sort_keys=False), encoding="utf-8")
