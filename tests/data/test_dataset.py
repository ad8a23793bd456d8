import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from archloom import ArchloomError
from archloom.data import cache, shards
from archloom.data.dataset import read_dataset
from archloom.data.history import digests_by_0_4
from archloom.data.listing import Entry
from archloom.storage import cache_folder, digest
from tests.making import noise_images, write_folder


def write_parts(root, **classes_by_part):
    for seed, (part, classes) in enumerate(classes_by_part.items()):
        write_folder(root / part, noise_images(classes, 10, seed))
    return root


def test_a_split_has_every_class_and_does_not_depend_on_file_names(tmp_path):
    images = {**noise_images("a", 200), **noise_images("b", 40, seed=1)}
    first = read_dataset(write_folder(tmp_path / "first", images))
    second = read_dataset(write_folder(tmp_path / "second", {name: each[::-1] for name, each in images.items()}))
    assert set(first.validation.labels) == {0, 1}
    assert {label for _, label in first.test_files} == {"a", "b"}
    assert set(first.split.test.values()) == set(second.split.test.values())
    assert len({*first.split.train, *first.split.validation, *first.split.test}) == 240


def test_identical_images_stay_on_one_side_even_under_two_labels(tmp_path):
    images = noise_images("ab", 30)
    images["a"] *= 2
    images["b"] += images["a"][:10]
    dataset = read_dataset(write_folder(tmp_path, images))
    train, validation, test = (set(getattr(dataset.split, part).values()) for part in ("train", "validation", "test"))
    assert len(train) + len(validation) + len(test) == len(train | validation | test) == 60
    assert "10 images stand under more than one label" in dataset.summary.notes[-1]


def test_a_test_image_that_is_also_a_training_image_is_not_scored(tmp_path):
    write_parts(tmp_path, train="ab", test="ab")
    shutil.copy(tmp_path / "train/a/0.png", tmp_path / "test/a/copy.png")
    dataset = read_dataset(tmp_path)
    assert len(dataset.test_files) == 20
    assert "test/a/copy.png" not in dataset.split.test


def test_classes_are_matched_by_name(tmp_path):
    dataset = read_dataset(write_parts(tmp_path / "wrapper" / "inner", Train="abc", valid="bc", TEST="c").parent)
    assert set(dataset.validation.labels) == {1, 2}
    assert (dataset.summary.train, dataset.summary.validation, dataset.summary.test) == (30, 20, 10)


def test_accents_match_however_they_are_encoded(tmp_path):
    decomposed = unicodedata.normalize("NFD", "é")
    dataset = read_dataset(write_parts(tmp_path, train=["a", "é"], val=["a", decomposed]))
    assert set(dataset.validation.labels) == {0, 1}


def test_a_class_may_be_called_train(tmp_path):
    assert read_dataset(write_folder(tmp_path, noise_images(["bus", "train"], 10))).summary.classes == ["bus", "train"]


def test_an_unlabelled_test_folder_is_left_out_and_noted(tmp_path):
    write_folder(write_parts(tmp_path, train="ab"), noise_images(["test"], 4, seed=5))
    assert read_dataset(tmp_path).summary.notes == [
        "Left out 4 images in 'test', which have no class, or lie beside train, val and test."
    ]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"train": "abc", "val": "bcd"}, "training images lack: 'd'"),
        ({"train": "a"}, "only the class 'a'"),
        ({"test": "ab", "val": "ab"}, "no training images"),
        ({"train": "ab", "bus": "ab"}, "could be a class or a part"),
        ({}, "no images"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, parts, message):
    with pytest.raises(ArchloomError, match=message):
        read_dataset(write_parts(tmp_path, **parts))


def test_a_few_broken_files_are_listed_and_many_stop_the_run(tmp_path):
    write_folder(tmp_path, noise_images("ab", 10))
    (tmp_path / "a/broken.jpg").write_text("not a picture")
    assert list(read_dataset(tmp_path).summary.skipped) == ["a/broken.jpg"]
    for number in range(5):
        (tmp_path / f"b/{number}.png").write_text("")
    with pytest.raises(ArchloomError, match="6 of 21 images cannot be read"):
        read_dataset(tmp_path)


def test_the_cache_is_used_until_a_file_changes(tmp_path, monkeypatch):
    images = noise_images("ab", 10)
    first = read_dataset(write_folder(tmp_path, images))
    with monkeypatch.context() as patched:
        patched.delattr(cache, "open_picture")
        patched.delattr(shards, "open_picture")
        assert read_dataset(tmp_path).digest == first.digest
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a/0.png")
    changed = read_dataset(tmp_path)
    assert changed.digest != first.digest
    assert (changed.train.store.read(np.s_[:])[0] == (255, 0, 0)).all()
    assert np.array_equal(first.train.store.read(np.s_[:])[0], images["a"][0]), "a run in progress keeps its pixels"


def test_processes_decode_what_threads_do(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SECONDS_WORTH_PROCESSES", 0)
    images = noise_images("ab", 10)
    pixels = read_dataset(write_folder(tmp_path, images)).train.store.read(np.s_[:])
    assert np.array_equal(pixels, images["a"] + images["b"])


def test_copies_of_a_test_image_count_once(tmp_path):
    write_parts(tmp_path, train="ab", test="ab")
    for number in range(30):
        shutil.copy(tmp_path / "test/a/0.png", tmp_path / f"test/a/copy-{number}.png")
    assert len(read_dataset(tmp_path).test_files) == 20


def test_a_class_of_one_image_is_trained_on_and_noted(tmp_path):
    dataset = read_dataset(write_folder(tmp_path, {**noise_images("ab", 10), **noise_images("c", 1, seed=1)}))
    assert 2 in dataset.train.labels
    assert dataset.summary.notes == ["There is no test image of 'c'."]


def test_mixed_sizes_and_very_wide_images(tmp_path):
    write_folder(tmp_path, noise_images("ab", 10))
    for name, size in (("wide", (5000, 3)), ("tall", (2, 900)), ("dot", (1, 1))):
        Image.new("RGB", size, (size[1] % 256, 9, 9)).save(tmp_path / "a" / f"{name}.PNG")
    dataset = read_dataset(tmp_path)
    assert (dataset.summary.skipped, dataset.train.store.read(np.s_[:]).shape) == ({}, (23, 256, 256, 3))


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_sensor_s_range_is_used_whole(tmp_path, bits):
    grey = {name: [each[..., 0] for each in images] for name, images in noise_images("ab", 10).items()}
    deep = {name: [(each * ((2**bits - 1) / 255)).round().astype(np.uint16) for each in grey[name]] for name in grey}
    dataset = read_dataset(write_folder(tmp_path, deep))
    assert dataset.summary.pixels.white == 2**bits - 1
    assert np.array_equal(dataset.train.store.read(np.s_[:])[..., 1], grey["a"] + grey["b"])


def test_a_damaged_cache_is_made_again(tmp_path):
    expected = read_dataset(write_folder(tmp_path, noise_images("ab", 10))).split
    for index in cache_folder("").glob("images-*/*/typical.json"):
        index.write_text("{")
    assert read_dataset(tmp_path).split == expected


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["data/train/a", "data/train/b", "docs/figures"], "'data' holds parts"),
        (["a", "b", "test"], "'test' could be a class or images without labels"),
    ],
)
def test_parts_are_not_taken_for_classes(tmp_path, folders, message):
    with pytest.raises(ArchloomError, match=message):
        read_dataset(write_folder(tmp_path, noise_images(folders, 5)))


def test_a_class_that_is_gone_or_spelled_twice_is_noted(tmp_path):
    write_folder(tmp_path, noise_images(["cat", "cat.", "dog/deeper"], 5))
    (tmp_path / "fox").symlink_to(tmp_path / "unmounted")
    gone, twice = read_dataset(tmp_path).summary.notes
    assert ("no image in fox" in gone, "'cat', 'cat.'" in twice) == (True, True)


def test_the_split_does_not_depend_on_the_input_size(tmp_path):
    write_folder(tmp_path, noise_images("ab", 10, size=300))
    assert read_dataset(tmp_path).split == read_dataset(tmp_path, size=288).split


def test_skipped_files_are_tried_again_and_cut_off_pixels_decoded_again(tmp_path, monkeypatch):
    write_folder(tmp_path, noise_images("ab", 10))
    Image.new("RGB", (8, 8)).save(tmp_path / "a/rare.webp")
    with monkeypatch.context() as patched:
        patched.setattr("archloom.inference.formats.rarer_formats", list)
        assert list(read_dataset(tmp_path).summary.skipped) == ["a/rare.webp"]
    assert not read_dataset(tmp_path).summary.skipped
    newest = max(cache_folder("").glob("images-*/*/*.shard"), key=lambda file: file.stat().st_mtime_ns)
    newest.write_bytes(newest.read_bytes()[:-100])
    assert len(read_dataset(tmp_path).train.store.read(np.s_[:])) == 21


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 2, 0]], ids=["as given", "by path", "by folder"])
@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize(("ending", "white"), [([], 65535), ([4095, "hashed at the usual size"], 4095)])
def test_each_digest_that_0_4_could_have_stored_is_known(order, has_groups, ending, white):
    entries = [Entry("é/1.png", "é", "test", "x"), Entry("a/1.png", "a", "train"), Entry("a b/1", "a b", "train", "y")]
    files = [digest(entry.path.encode()) for entry in entries]
    images = [(entries[at].label, entries[at].part, files[at]) for at in order]
    groups = [entries[at].group for at in order if has_groups and entries[at].group]
    stored = digest(repr([*images, *groups, *ending]).encode())
    assert digests_by_0_4(entries, np.array(files, "S20"))[stored].white == white
