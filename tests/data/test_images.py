import numpy as np
import pytest
from PIL import ExifTags, Image

from fsod_aug.data import images
from fsod_aug.data.dataset import Picture
from fsod_aug.data.errors import UserError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)
T = Image.Transpose
STORED_AS = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


def save_turned(path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).transpose(STORED_AS[orientation]).save(path, exif=exif)


@pytest.mark.parametrize("ending", ["png", "tif"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_rotation_is_undone(tmp_path, orientation, ending):
    save_turned(path := tmp_path / f"a.{ending}", orientation)
    assert images.image_size(path) == (9, 6)
    assert np.array_equal(images.read_image(path, (9, 6)), PIXELS)


def test_labels_made_without_the_rotation_get_the_stored_pixels(tmp_path):
    save_turned(tmp_path / "a.png", 6)
    assert np.array_equal(images.read_image(tmp_path / "a.png", (6, 9)), np.rot90(PIXELS))


def test_every_colour_mode_gives_the_same_picture(tmp_path):
    grey = Image.fromarray(PIXELS[..., 0])
    forms = {f"{mode}.tif": grey.convert(mode) for mode in ("L", "LA", "P", "RGBA", "CMYK")}
    forms["deep.png"] = Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)
    for name, image in forms.items():
        image.save(tmp_path / name)
        assert np.array_equal(images.read_image(tmp_path / name), grey.convert("RGB")), name


@pytest.mark.parametrize("read", [images.load, images.verify])
def test_bad_images_are_named(tmp_path, read):
    Image.fromarray(np.tile(PIXELS, (20, 20, 1))).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:3000])
    (tmp_path / "text.jpg").write_text("<html>")
    (tmp_path / "vast.ppm").write_bytes(b"P6 40000 40000 255 ")
    for name, width, message in [
        ("absent.jpg", 180, "missing"),
        ("cut.jpg", 180, "truncated"),
        ("text.jpg", 180, "not an image"),
        ("vast.ppm", 180, "170 megapixels"),
        ("whole.jpg", 99, "180x120 pixels, but its labels say 99x120"),
    ]:
        with pytest.raises(UserError, match=f"{name}.*{message}"):
            read(Picture(1, str(tmp_path), name, width, 120))
