"""Read a dataset in whichever format its path shows."""

from collections.abc import Sequence
from pathlib import Path

from fsod_aug.data import voc, yolo
from fsod_aug.data.coco import read_coco
from fsod_aug.data.dataset import Dataset
from fsod_aug.data.errors import UserError


def read_dataset(paths: Sequence[Path], images: Path | None = None, role: str = "train") -> Dataset:
    """Several paths, such as VOC 2007 and 2012, make one dataset."""
    if images and not images.is_dir():
        raise UserError(f"{images}: no such image folder.")
    parts = [_read_one(path, images, role) for path in paths]
    for path, part in zip(paths, parts, strict=True):
        if not part.images:
            raise UserError(f"{path}: lists no images.")
    return parts[0] if len(parts) == 1 else Dataset.join(parts)


def _read_one(path: Path, images: Path | None, role: str) -> Dataset:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder.")
    if path.is_file():
        if path.suffix.lower() == ".json":
            return read_coco(path, images)
        if path.absolute().parent.parent.name == "ImageSets":
            return voc.read_voc_list(path, images)
        if path.suffix.lower() in (".yaml", ".yml", ".txt", ".data", ".names"):
            return yolo.read_yolo(path, images, role)
    else:
        for name in ("trainval", "train") if role == "train" else ("test", "val"):
            if (listed := path / "ImageSets" / "Main" / f"{name}.txt").is_file():
                return voc.read_voc_list(listed, images)
        for folder in (path, path / "Annotations", path / "annotations"):
            if folder.is_dir() and voc.xml_files(folder):
                return voc.read_voc_folder(folder, images)
        files = [*path.glob("*.json"), *path.glob("annotations/*.json")]
        described = yolo.names_file(path)
        if len(files) == 1 and not (described and described.parent.samefile(path)):
            return read_coco(files[0], images)
        if described:
            return yolo.read_yolo(path, images, role)
    raise UserError(f"{path}: not a COCO JSON file, a VOC list, a folder of VOC XML or a YOLO dataset.")
