import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from archloom.data.dataset import read_dataset
from archloom.data.inspection import RECORD
from archloom.data.kinship import Kinship
from archloom.data.layout import Layout
from archloom.data.listing import Entry
from archloom.data.splits import LEFT_OUT, TEST, TRAIN, VALIDATION, History, assign_parts
from archloom.storage import digest
from tests.making import photo, put


def parts_of(images, history=None):
    """Each image is its pixels' name, its class, its group and the scene that it is a near-copy in."""
    records, firsts = np.zeros(len(images), RECORD), {}
    records["pixel_digest"] = [digest(repr(pixels).encode()) for pixels, *_ in images]
    pairs = [(at, firsts.setdefault(scene, at)) for at, (*_, scene) in enumerate(images)]
    entries = [Entry("", str(label), "train", group) for _, label, group, _ in images]
    labels = np.array([label for _, label, *_ in images])
    return assign_parts(Kinship(entries, records, np.array(pairs)), labels, history).parts


def family(rng, label, name):
    """A single image, the frames of a clip, or a patient."""
    kind, count = rng.integers(3), rng.integers(1, 9)
    if kind == 0:
        return [((name, at), label, name, (name, at)) for at in range(count)]
    return [((name, at), label, "", name) for at in range(count if kind == 1 else 1)]


@given(st.integers(0, 2**32), st.integers(2, 5), st.integers(3, 40))
def test_kin_stay_together_and_every_class_is_in_every_part(seed, classes, each):
    rng = np.random.default_rng(seed)
    families = [family(rng, label, f"{seed} {label} {at}") for label in range(classes) for at in range(each)]
    images = [image for members in families for image in members]
    parts = dict(zip(images, parts_of(images), strict=True))
    assert all(len({parts[image] for image in members}) == 1 for members in families)
    assert len({(label, part) for (_, label, *_), part in parts.items()}) == 3 * classes


@given(st.integers(0, 2**32))
def test_other_images_come_and_go_without_moving_any(seed):
    rng = np.random.default_rng(seed)
    families = [family(rng, at % 2, f"{seed} {at}") for at in range(500)]

    def some():
        kept = (members for members in families if rng.random() < 0.7)
        images = [image for members in kept for image in members if not image[2] or rng.random() < 0.7]
        images = [images[at] for at in rng.permutation(len(images))]
        return dict(zip(images, parts_of(images), strict=True))

    before, after = some(), some()
    assert all(before[image] == after[image] for image in before.keys() & after.keys())


def test_groups_of_every_size_are_held_out_alike_and_the_parts_get_their_share():
    sizes = np.random.default_rng(0).choice([1, 30], 4000)
    images = [((group, at), group % 2, str(group), (group, at)) for group, n in enumerate(sizes) for at in range(n)]
    parts, of_size = parts_of(images[:32_000]), np.repeat(sizes, sizes)[:32_000]
    for size in (1, 30):
        assert np.bincount(parts[of_size == size]) / sum(of_size == size) == pytest.approx([0.75, 0.1, 0.15], abs=0.03)


def test_large_clips_are_held_out_as_often_as_single_images():
    images = [((clip, at), clip % 2, "", clip) for clip in range(1500) for at in range(20)]
    assert np.mean(parts_of(images) == TEST) == pytest.approx(0.15, abs=0.03)


def test_very_many_images_hold_out_a_smaller_share_of_the_same_images():
    images = [(at, at % 2, "", at) for at in range(140_000)]
    fewer, more = parts_of(images[:30_000]), parts_of(images)
    assert np.bincount(more)[[VALIDATION, TEST]] == pytest.approx([1750, 10_500], rel=0.1)
    assert ((more[:30_000] == fewer) | (more[:30_000] == TRAIN)).all()


def test_images_keep_the_sides_that_an_earlier_run_gave_them():
    images = [(at, at % 2, "", at) for at in range(299)] + [(299, 0, "", 0)]
    earlier = np.r_[np.repeat([TRAIN, VALIDATION, TEST, LEFT_OUT], [100, 30, 70, 99]), TEST]
    parts = parts_of(images, History(earlier <= VALIDATION, earlier == TRAIN, earlier == VALIDATION, earlier == TEST))
    assert np.array_equal(parts[:200], earlier[:200])
    assert parts[299] == TRAIN, "it is a near-copy of one that was trained on"
    assert np.array_equal(parts[200:299], parts_of(images)[200:299])


def test_files_of_mixed_sizes_keep_their_sides_when_others_change(tmp_path):
    def sides():
        split = read_dataset(tmp_path).split
        return {each: part for part in ("train", "validation", "test") for each in getattr(split, part).values()}

    rng = np.random.default_rng(0)
    paths = [put(tmp_path / "ab"[n % 2] / f"{n}.png", photo(rng, rng.integers(33, 60))) for n in range(200)]
    before = sides()
    for number, path in enumerate(paths[:60]):
        if number < 20:
            path.unlink()
        elif number < 40:
            path.rename(path.with_stem(f"renamed {-number}"))
        else:
            put(path.with_name(f"small {number}.jpg"), Image.open(path).resize((32, 32)), quality=95)
        put(path.with_stem(f"new {number}"), photo(rng, 128))
    after = sides()
    assert len(kept := before.keys() & after.keys()) == 180
    assert all(before[each] == after[each] for each in kept)


def test_an_earlier_run_s_groups_hold_for_new_images_too(tmp_path):
    rng, people = np.random.default_rng(0), [first + second for first in "abcde" for second in "vwxyz"]

    def add(number):
        for at, name in enumerate(people):
            put(tmp_path / "ab"[at % 2] / name / f"{number}.png", photo(rng, 32))

    add(0)
    earlier = read_dataset(tmp_path, layout=Layout(group="subfolders")).split
    for number in (1, 2, 3):
        add(number)
    later = read_dataset(tmp_path, earlier=earlier).split
    assert {path.split("/")[1] for path in later.test} == {path.split("/")[1] for path in earlier.test}


def test_other_data_in_memory_is_searched_for_near_copies_whatever_the_earlier_run_did():
    rng = np.random.default_rng(0)
    old, new = (([photo(rng, 32) for _ in range(30)], ["a", "b"] * 15) for _ in range(2))
    earlier = read_dataset(old, layout=Layout(group="image")).split
    assert read_dataset(new, earlier=earlier).summary.near_copies == 0
