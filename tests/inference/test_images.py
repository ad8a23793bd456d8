import io

import numpy as np
import pytest
from PIL import Image

from archloom.inference.images import UnreadableImageError, decode, find_images

UPRIGHT = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
# How a camera stores the upright picture under each EXIF orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("orientation", STORED)
def test_photos_come_out_upright(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = saved(Image.fromarray(STORED[orientation]), exif=exif)
    assert np.array_equal(decode(file), UPRIGHT)
    assert np.array_equal(decode(Image.open(file)), UPRIGHT)


@pytest.mark.parametrize(
    ("file", "colour"),
    [
        (saved(Image.new("RGBA", (2, 2), (9, 9, 9, 0))), (255, 255, 255)),
        (saved(Image.new("P", (2, 2), 0), transparency=0), (255, 255, 255)),
        (saved(Image.new("L", (2, 2), 77)), (77, 77, 77)),
        (saved(Image.new("I;16", (2, 2), 25700)), (100, 100, 100)),
        (saved(Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "TIFF"), (255, 0, 0)),
    ],
)
def test_every_kind_of_pixel_becomes_rgb(file, colour):
    assert decode(file).getpixel((0, 0)) == colour


def test_large_jpegs_are_decoded_small_but_not_too_small():
    assert decode(saved(Image.new("RGB", (4000, 3000)), "JPEG")).size == (500, 375)


@pytest.mark.parametrize("keep", [0, 20, 700])
def test_a_cut_off_file_is_an_error(keep):
    whole = saved(Image.fromarray(np.tile(UPRIGHT, (20, 20, 1))), "JPEG").getvalue()
    with pytest.raises(UnreadableImageError):
        decode(io.BytesIO(whole[:keep]))


def test_finding_images_skips_clutter_and_survives_a_link_loop(tmp_path):
    for name in ("a/1.JPG", "a/deep/2.png", "a/._1.JPG", "a/notes.txt", ".ipynb_checkpoints/3.png", "__MACOSX/a/4.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list(find_images(tmp_path)) == [("a", "1.JPG"), ("a", "deep", "2.png")]
