import contextlib
import io
import warnings

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from archloom.inference.files import find_images
from archloom.inference.images import PixelRule
from archloom.inference.pictures import UnreadableImageError, open_picture

decode = PixelRule().decode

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
    return file.getvalue()


@pytest.mark.parametrize("orientation", STORED)
def test_photos_come_out_upright(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = saved(Image.fromarray(STORED[orientation]), exif=exif)
    assert np.array_equal(decode(file), UPRIGHT)
    assert np.array_equal(decode(Image.open(io.BytesIO(file))), UPRIGHT)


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
    whole = saved(Image.fromarray(np.tile(UPRIGHT, (20, 20, 1))), "JPEG")
    with pytest.raises(UnreadableImageError):
        decode(whole[:keep])


def test_finding_images_skips_clutter_and_survives_a_link_loop(tmp_path):
    for name in ("a/1.JPG", "a/deep/2.png", "a/._1.JPG", "a/notes.txt", ".ipynb_checkpoints/3.png", "__MACOSX/a/4.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / "a/1.JPG", tmp_path / "a/deep/2.png"]


def test_a_link_to_itself_is_listed_for_the_decoder_to_report(tmp_path):
    (tmp_path / "self.jpg").symlink_to("self.jpg")
    assert find_images(tmp_path) == [tmp_path / "self.jpg"]


@pytest.mark.parametrize("kind", ["WEBP", "TIFF", "BMP", "GIF", "JPEG"])
def test_formats_go_by_content(kind, tmp_path):
    Image.new("RGB", (16, 16), (200, 40, 90)).save(tmp_path / "misnamed.png", kind)
    assert decode(tmp_path / "misnamed.png").getpixel((5, 5)) == pytest.approx((200, 40, 90), abs=3)


def test_a_cmyk_jpeg_and_a_transparent_colour():
    red = saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG")
    assert decode(red).getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=2)
    for mode, colour in (("RGB", (1, 2, 3)), ("L", 7)):
        assert decode(saved(Image.new(mode, (2, 2), colour), transparency=colour)).getpixel((0, 0)) == (255,) * 3


def test_heic_from_a_phone_comes_out_upright():
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_bytes("RGB", (64, 32), bytes([200, 40, 90]) * 64 * 32).save(file, exif=exif.tobytes())
    image = decode(file.getvalue())
    assert (image.size, image.getpixel((5, 5))) == ((32, 64), pytest.approx((200, 40, 90), abs=4))


def test_postscript_is_never_run():
    with pytest.raises(UnreadableImageError, match="known format"):
        decode(saved(Image.new("RGB", (2, 2)), "EPS"))


def test_only_a_jpeg_may_exceed_pillow_s_limit_on_pixels(monkeypatch):
    photo, drawing = (saved(Image.new("RGB", (1000, 1000)), kind) for kind in ("JPEG", "PNG"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 200_000)
    assert decode(photo).size == (500, 500)
    assert Image.MAX_IMAGE_PIXELS == 200_000
    with pytest.raises(UnreadableImageError, match="exceeds limit"):
        decode(drawing)
    claimed = photo.replace(b"\x03\xe8\x03\xe8", b"\xff\x00\xff\x00", 1)
    with pytest.raises(UnreadableImageError, match="up to 400,000,000 pixels"):
        decode(claimed)


@pytest.mark.parametrize("orientation", STORED)
def test_a_grey_tiff_is_turned_once(orientation, tmp_path):
    Image.fromarray(STORED[orientation][..., 0]).save(tmp_path / "scan.tif", tiffinfo={0x0112: orientation})
    assert np.array_equal(np.asarray(decode(tmp_path / "scan.tif"))[..., 0], UPRIGHT[..., 0])


def test_random_damage_is_never_more_than_an_unreadable_image():
    exif, rng, read = Image.Exif(), np.random.default_rng(0), 0
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0})
    whole = np.frombuffer(saved(Image.fromarray(UPRIGHT), "JPEG", exif=exif), np.uint8)
    for _ in range(300):
        damaged = whole.copy()
        damaged[rng.integers(30, 90)] = rng.integers(13)
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(UnreadableImageError):
            read += sorted(decode(damaged.tobytes()).size) == [4, 6]
    assert read > 290


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def test_a_file_whose_pixels_are_all_there_is_read():
    pixels = np.tile(UPRIGHT, (20, 20, 1))
    png, jpeg = (saved(Image.fromarray(pixels), kind) for kind in ("PNG", "JPEG"))
    profiled = saved(Image.fromarray(pixels), icc_profile=bytes(3_000_000))
    spoilt = saved(Image.fromarray(pixels), dpi=(72, 72)).replace(b"pHYs\0", b"pHYs\1")
    for content in (profiled, spoilt, png[:-12]):
        assert np.array_equal(decode(content), pixels)
    assert np.array_equal(decode(jpeg[:-2]), decode(jpeg))
    for cut in (png[:-30], jpeg[:-30]):
        with pytest.raises(UnreadableImageError):
            decode(cut)


@pytest.mark.parametrize("kind", ["i1", "i2", "i4", "u4", "f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_every_number_type_of_tiff_keeps_its_values(kind, compression):
    values = (UPRIGHT[..., 0] // 2 - (0 if kind == "u4" else 60) * np.ones((), int)).astype(kind)
    assert np.array_equal(open_picture(tiff(values, compression=compression)).pixels[..., 0], values)


def test_deep_colour_keeps_its_low_bits():
    deep, rule = UPRIGHT.astype(np.uint16) + 900, PixelRule(black=900, white=1155, levels_for="integers")
    planes = tiff(deep.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    turned = tiff(np.rot90(deep), photometric="rgb", extratags=[(274, "H", 1, 6)])
    rarer = b"P6\n# a comment\n6 4\n65535\n" + deep.astype(">u2").tobytes(), imagecodecs.jpeg2k_encode(deep, level=0)
    for source in (imagecodecs.png_encode(deep), tiff(deep, photometric="rgb"), planes, turned, deep, *rarer):
        assert np.array_equal(rule.decode(source), UPRIGHT)


def test_further_bands_and_pages_are_counted():
    infrared = open_picture(tiff(np.dstack([UPRIGHT, UPRIGHT[..., 0]]), photometric="rgb", extrasamples=[0]))
    assert (infrared.unused_bands, np.array_equal(infrared.pixels, UPRIGHT)) == (1, True)
    first, *rest = Image.fromarray(UPRIGHT).split()
    for kind in ("TIFF", "GIF", "WEBP"):
        assert open_picture(saved(first, kind, save_all=True, append_images=rest)).unused_pages == 2


def test_white_on_transparent_stays_visible():
    shape = np.dstack([np.full((4, 6, 3), 255), UPRIGHT[..., 0]]).astype(np.uint8)
    shown = PixelRule(light_over_black=True).decode(saved(Image.fromarray(shape)))
    assert np.array_equal(np.asarray(shown)[..., 0], UPRIGHT[..., 0])


def test_a_model_from_before_black_levels_reads_images_as_it_did():
    rule = PixelRule.from_metadata({"white": 4095, "transparency": "over white"})
    assert rule.decode(np.full((2, 2), 2048, np.uint16)).getpixel((0, 0)) == (128,) * 3
    assert rule.decode(np.full((2, 2), 0.25)).getpixel((0, 0)) == (64,) * 3
    assert rule.decode(saved(Image.new("RGBA", (2, 2), (255, 255, 255, 9)))).getpixel((0, 0)) == (255,) * 3


def test_a_model_of_ordinary_images_refuses_values_that_it_has_no_scale_for():
    with pytest.raises(UnreadableImageError, match="run from -3 to 700"):
        decode(np.array([[-3.0, 700.0]]))
