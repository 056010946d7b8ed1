"""The one image reader: any colour mode in, upright 8-bit RGB out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fsod_aug.data.dataset import Picture
from fsod_aug.data.errors import UserError, first_line

EXTENSIONS = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}
MAX_PIXELS = 170_000_000  # just under the size at which Pillow refuses


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise UserError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels.") from error
    except FileNotFoundError as error:
        raise UserError(f"{path}: the image is missing. data.images names the image folder.") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{path}: corrupt, or not an image.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path}: the image cannot be read: {first_line(error)}") from error


def _upright_size(image: Image.Image) -> tuple[int, int]:
    turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) and image.format != "TIFF"
    return (image.height, image.width) if turned else image.size  # Pillow turns a TIFF by itself


def _labelled_upright(image: Image.Image, path: Path, size: tuple[int, int] | None) -> bool:
    """Labelling tools differ on EXIF rotation; the size in the labels tells which way this one went."""
    if size is None or size == _upright_size(image):
        return True
    if size != image.size:
        raise UserError(
            f"{path}: {image.width}x{image.height} pixels, but its labels say {size[0]}x{size[1]}."
        )
    return False


def read_image(path: Path, size: tuple[int, int] | None = None) -> Image.Image:
    """`size` is the (width, height) that the labels give, if there are any."""
    with _opened(path) as image:
        upright = _labelled_upright(image, path, size)
        image.load()
        return upright_rgb(image) if upright else _rgb(image)


def upright_rgb(image: Image.Image) -> Image.Image:
    return _rgb(ImageOps.exif_transpose(image) if ExifTags.Base.Orientation in image.getexif() else image)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    return image.convert("RGB")


def load(picture: Picture) -> Image.Image:
    return read_image(picture.path, picture.size)


def verify(picture: Picture) -> None:
    """Raise what `load` would, at a fraction of the cost."""
    with _opened(picture.path) as image:
        _labelled_upright(image, picture.path, picture.size)
        image.draft("L", (1, 1))
        image.load()


def image_size(path: Path) -> tuple[int, int]:
    with _opened(path) as image:
        return _upright_size(image)


def is_image(name: str) -> bool:
    return not name.startswith(".") and os.path.splitext(name)[1].lower() in EXTENSIONS


def image_names(folder: Path) -> list[str]:
    """The images at any depth under a folder, as sorted relative paths. Hidden files are passed over."""
    names = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        prefix = Path(parent).relative_to(folder).as_posix()
        names += [name if prefix == "." else f"{prefix}/{name}" for name in files if is_image(name)]
    return sorted(names)


def pictures_in(path: Path) -> list[Picture]:
    """One image, or all under a folder."""
    root, names = (path, image_names(path)) if path.is_dir() else (path.parent, [path.name])
    if not names:
        raise UserError(f"{path}: holds no images.")
    return [
        Picture(number, str(root.absolute()), name, *image_size(root / name))
        for number, name in enumerate(names, 1)
    ]


def is_plain(picture: Picture) -> bool:
    """Whether every reader gives the pixels that ours does."""
    with _opened(picture.path) as image:
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return upright and image.mode == "RGB" and picture.path.suffix.lower() in (".jpg", ".jpeg", ".png")
