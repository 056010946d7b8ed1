"""PASCAL VOC XML. Its corners count from 1 and include the last pixel; ours count from 0."""

import math
import os
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from fsod_aug.data.dataset import Boxes, Dataset, Id, Picture, numbered, stem_of
from fsod_aug.data.errors import UserError
from fsod_aug.data.files import MAX_LABEL_BYTES, read_lines
from fsod_aug.data.images import image_size, is_image

CORNERS = ("xmin", "ymin", "xmax", "ymax")
FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def xml_files(folder: Path) -> dict[str, str]:
    """Stem to file name."""
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder of VOC annotations.")
    return {n[:-4]: n for n in sorted(os.listdir(folder)) if n.lower().endswith(".xml") and n[0] != "."}


def read_voc_list(path: Path, images: Path | None = None) -> Dataset:
    """The images that an `ImageSets/Main/*.txt` file names."""
    folder = Path(os.path.abspath(path)).parents[2] / "Annotations"
    known = xml_files(folder)
    names = []
    for line in read_lines(path):  # a class's list has a flag after each name
        stem = next((s for s in (line, line.rsplit(maxsplit=1)[0], stem_of(line)) if s in known), None)
        if stem is None:
            raise UserError(f"{path}: lists {line!r}, but {folder} has no XML file of that name.")
        names.append(known[stem])
    return _read(path, folder, sorted(set(names)), images)


def read_voc_folder(folder: Path, images: Path | None = None) -> Dataset:
    return _read(folder, folder, list(xml_files(folder).values()), images)


def _images_by_stem(folder: Path) -> dict[str, str]:
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    return {stem_of(name): name for name in names if is_image(name)}


def _read(source: Path, folder: Path, names: list[str], images: Path | None) -> Dataset:
    folder = Path(os.path.abspath(folder))
    places = [images] if images else [folder.parent / "JPEGImages", folder, folder.parent / "images"]
    place, files = next(((p, found) for p in places if (found := _images_by_stem(p))), (places[0], {}))
    root = os.path.abspath(place)
    pictures, rows = [], []
    for index, (name, identifier) in enumerate(zip(names, _ids([n[:-4] for n in names]), strict=True)):
        path = f"{folder}/{name}"
        tree = _parse(path)
        stated = stem_of((tree.findtext("filename") or "").strip())
        file_name = files.get(name[:-4]) or files.get(stated) or f"{name[:-4]}.jpg"
        width, height = (int(_number(path, tree.find("size"), side, "0")) for side in ("width", "height"))
        size = (width, height) if min(width, height) > 0 else image_size(Path(root, file_name))
        pictures.append(Picture(identifier, root, file_name, *size))
        rows += [(index, *_object(path, element)) for element in tree.findall("object")]
    categories = numbered(sorted({row[1] for row in rows}))
    label = {category.name: index for index, category in enumerate(categories)}
    boxes = Boxes.of(
        [row[0] for row in rows],
        [label[row[1]] for row in rows],
        [row[2] for row in rows],
        difficult=[row[3] for row in rows],
    )
    # A stray click leaves xmin equal to xmax, which is one pixel here.
    return Dataset(pictures, categories, boxes, {"source": str(source), "metric": "voc07", "empty_side": 1})


def _ids(stems: list[str]) -> list[Id]:
    """VOC's own numbers (000012 is 12, 2008_000012 is 2008000012), or else a count from 1."""
    digits = [stem.replace("_", "") for stem in stems]
    if all(d.isdecimal() and len(d) < 16 for d in digits) and len(set(map(int, digits))) == len(stems):
        return [int(d) for d in digits]
    return list(range(1, len(stems) + 1))


def _parse(path: str) -> Element:
    try:
        if os.path.getsize(path) > MAX_LABEL_BYTES >> 6:
            raise UserError(
                f"{path}: larger than the limit of {MAX_LABEL_BYTES >> 26} MiB for one image's XML."
            )
        tree = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise UserError(f"{path}: not valid XML: {error}") from error
    if tree.tag != "annotation":
        raise UserError(f"{path}: not a VOC file: its root is <{tree.tag}>, not <annotation>.")
    return tree


def _number(path: str, parent: Element | None, tag: str, default: str = "") -> float:
    text = ((parent.findtext(tag) if parent is not None else None) or default).strip()
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UserError(f"{path}: <{tag}> should hold a number, not {text!r}.")


def _object(path: str, element: Element) -> tuple[str, tuple[float, ...], bool]:
    name = (element.findtext("name") or "").strip()
    if not name:
        raise UserError(f"{path}: an <object> has no <name>.")
    difficult = (element.findtext("difficult") or "").strip().lower()
    if difficult not in FLAGS:
        raise UserError(f"{path}: <difficult> should be 0 or 1, not {difficult!r}.")
    box = element.find("bndbox")
    x0, y0, x1, y1 = [_number(path, box, tag) for tag in CORNERS]
    return name, (x0 - 1, y0 - 1, x1, y1), FLAGS[difficult]


def write_voc(folder: Path, dataset: Dataset) -> None:
    """An XML file an image, in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)

    def fill(parent: Element, **values: object) -> Element:
        for tag, value in values.items():
            SubElement(parent, tag).text = f"{value:.10g}" if isinstance(value, float) else str(value)
        return parent

    for index, picture in enumerate(dataset.images):
        tree = fill(Element("annotation"), filename=picture.path.name)
        fill(SubElement(tree, "size"), width=picture.width, height=picture.height, depth=3)
        boxes = dataset.boxes_of(index)
        for label, xyxy, difficult in zip(boxes.label, boxes.xyxy, boxes.difficult, strict=True):
            element = fill(SubElement(tree, "object"), name=dataset.names[label], difficult=int(difficult))
            fill(element, pose="Unspecified", truncated=0)  # Detectron2's evaluator insists on these
            fill(
                SubElement(element, "bndbox"),
                **dict(zip(CORNERS, xyxy + np.array([1, 1, 0, 0]), strict=True)),
            )
        ElementTree.ElementTree(tree).write(folder / f"{picture.stem}.xml", encoding="utf-8")
