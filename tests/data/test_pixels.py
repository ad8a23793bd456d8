"""No image loses its signal on the way into the cache, unless the user is told."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from archloom.data.dataset import read_dataset
from tests.making import noise_images, photo, put, write_folder

GREY = np.stack([photo(np.random.default_rng(seed), 32).convert("L") for seed in range(40)]).astype(int)


def write_tiffs(root, images, **options):
    for number, pixels in enumerate(images):
        (folder := root / "ab"[number // 20]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{number:02}.tif", pixels, **options)
    return root


def with_odd_pixels(images, value, where):
    images[where] = value
    return images


@pytest.mark.parametrize(
    "images",
    [
        pytest.param((GREY + 29500).astype("u2"), id="thermal"),
        pytest.param(with_odd_pixels(4 * GREY, 65535, np.s_[::10, 0, 0]).astype("u2"), id="a hot pixel"),
        pytest.param(with_odd_pixels(GREY + 29500, [65535, 0, 50000], np.s_[:, 0, :3]).astype("u2"), id="several"),
        pytest.param(with_odd_pixels(GREY + 29500, GREY[0] * 200, np.s_[3]).astype("u2"), id="a spoilt frame"),
        pytest.param(with_odd_pixels(4 * GREY, 60000 + GREY[:, 0], np.s_[:, 0]).astype("u2"), id="a hot line"),
        pytest.param((GREY * 1000).astype("i4"), id="32 bits"),
        pytest.param((GREY * 8 - 1024).astype("i2"), id="signed"),
        pytest.param((GREY / 1e6).astype("f4"), id="small floats"),
        pytest.param(with_odd_pixels(GREY / 10 - 5, -9999, np.s_[:, :4]), id="a mark for missing data"),
        pytest.param(with_odd_pixels(GREY / 10 - 5, np.nan, np.s_[:, :4]).astype("f4"), id="NaN"),
    ],
)
@pytest.mark.parametrize("in_memory", [False, True])
def test_deep_images_keep_their_signal(images, in_memory, tmp_path):
    dataset = read_dataset((images, np.repeat(["a", "b"], 20)) if in_memory else write_tiffs(tmp_path, images))
    cached, original = dataset.train.store.read(np.s_[4:])[:, 4:, :, 0], GREY[4:, 4:]
    assert np.corrcoef(cached.ravel(), original.ravel())[0, 1] > 0.999
    assert cached.std() > 0.8 * original.std()
    assert "The model stores these levels" in dataset.summary.notes[-1]


def test_test_images_have_no_say_in_the_levels(tmp_path):
    images = (GREY + 29500).astype("u2")
    write_tiffs(tmp_path / "train", images)
    write_tiffs(tmp_path / "test", images.swapaxes(1, 2) * 2)
    dataset = read_dataset(tmp_path)
    assert (dataset.summary.test, 29700 < dataset.summary.pixels.white < 29800) == (40, True)


def test_a_few_deep_images_among_many_ordinary_ones(tmp_path):
    write_folder(tmp_path, noise_images("ab", 200, size=32))
    Image.fromarray((GREY[0] * 16).astype("u2")).save(tmp_path / "b/deep.png")
    cached = read_dataset(tmp_path).train.store.read([400])[0, ..., 0]
    assert abs(cached - GREY[0]).max() <= 1


@pytest.mark.parametrize("kind", ["u1", "u2"])
def test_three_grey_pages_are_channels(kind, tmp_path):
    pages = np.stack([GREY, GREY[::-1], GREY[:, ::-1]], 1).astype(kind)
    dataset = read_dataset(write_tiffs(tmp_path, pages, photometric="minisblack"))
    assert np.array_equal(dataset.train.store.read(np.s_[:]), pages.transpose(0, 2, 3, 1))
    assert any("3 grey pages" in note for note in dataset.summary.notes)


@pytest.mark.parametrize(
    ("axis", "options", "note"),
    [
        (1, {"photometric": "minisblack"}, "40 images, such as a/00.tif, have several pages"),
        (3, {"photometric": "rgb", "extrasamples": [0]}, "40 images, such as a/00.tif, have more than three bands"),
        (3, {"photometric": "rgb", "extrasamples": [2]}, "taken for transparency"),
    ],
)
def test_what_is_dropped_is_named(axis, options, note, tmp_path):
    images = np.stack([GREY] * 4, axis).astype("u1")
    assert note in read_dataset(write_tiffs(tmp_path, images, **options)).summary.notes[0]


def test_large_images_keep_their_detail_among_thumbnails(tmp_path):
    write_folder(tmp_path, noise_images("ab", 150))
    large = noise_images("ab", 5, size=96)
    for name, images in large.items():
        for number, pixels in enumerate(images):
            put(tmp_path / name / f"large{number}.png", Image.fromarray(pixels))
    assert np.array_equal(read_dataset(tmp_path).train.store.read([-1])[0], large["b"][-1])


def test_a_lone_large_image_is_reduced_and_named(tmp_path):
    write_folder(tmp_path, noise_images("ab", 150))
    put(tmp_path / "a/poster.png", photo(np.random.default_rng(0)))
    assert "a/poster.png, are larger than nearly all others" in read_dataset(tmp_path).summary.notes[0]


def test_a_small_hot_spot_stands_out_from_the_noise(tmp_path):
    images = np.random.default_rng(0).normal(3000, 5, (40, 128, 128))
    images[20:, 60:63, 60:63] += 400
    cached = read_dataset(write_tiffs(tmp_path, images.astype("u2"))).train.store.read([-1])[0, ..., 0]
    assert cached[61, 61] > 200 > 50 > cached[:50].max()


def test_a_fourth_band_of_arrays_is_named():
    images = np.stack([GREY * 16] * 4, 3).astype("u2")
    assert "more than three bands" in read_dataset((images, np.repeat(["a", "b"], 20))).summary.notes[-1]
