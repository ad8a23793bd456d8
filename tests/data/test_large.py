"""What makes a large folder workable, on small ones."""

import gc
import shutil
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import archloom
from archloom import ArchloomError, Budget
from archloom.data import cache, resident, shards
from archloom.data.dataset import read_dataset
from archloom.data.layout import Layout
from archloom.data.listing import Entry, thinned
from archloom.data.resident import sampling_source
from archloom.run.policy import TimePolicy
from archloom.stages.admit import Admit
from archloom.training.trainer import Trainer
from tests.making import image_set, noise_images, write_folder


@pytest.fixture
def decodings(monkeypatch):
    calls, decode = [], shards.open_picture
    monkeypatch.setattr(shards, "open_picture", lambda *given, **named: calls.append(1) or decode(*given, **named))
    return calls


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHLOOM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_only_new_and_changed_files_are_decoded(tmp_path, decodings):
    images = noise_images("ab", 40)
    read_dataset(write_folder(tmp_path, images))
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a/7.png")
    Image.new("RGB", (8, 8), "blue").save(tmp_path / "a/!.png")
    decodings.clear()
    store = read_dataset(tmp_path).train.store
    assert len(decodings) == 2
    files = sorted(tmp_path.glob("*/*.png"))
    assert np.array_equal(store.read(np.s_[:]), [Image.open(file) for file in files])


def test_decoding_that_was_cut_off_goes_on(tmp_path, decodings, monkeypatch, own_cache):
    data, write = write_folder(tmp_path / "data", noise_images("ab", 40)), shards.Shards.write
    both_have_begun = threading.Barrier(2, timeout=60)

    def cut_off_beside_a_slow_one(shard, files, keys):
        if Path(files[0]) in firsts:
            both_have_begun.wait()
            if Path(files[0]) == firsts[0]:
                raise KeyboardInterrupt
            time.sleep(0.5)
            return write(shard, files, keys)
        raise KeyboardInterrupt

    firsts = sorted(data.resolve().glob("*/*.png"))[:20:10]
    monkeypatch.setattr(cache, "usable_cores", lambda: 2)  # which makes eight shards of ten images
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(shards.Shards, "write", cut_off_beside_a_slow_one)
        read_dataset(data)
    assert len(list(own_cache.rglob("*.shard"))) == 1, "the slow shard is finished before the lock is given up"
    resumed = read_dataset(data)
    assert len(decodings) == 80
    assert resumed.digest == read_dataset(shutil.copytree(data, tmp_path / "copy")).digest


def test_stale_shards_go_once_no_run_reads_them(tmp_path, own_cache):
    def stored_bytes():
        return sum(each.stat().st_size for each in own_cache.rglob("*.shard"))

    images = noise_images("ab", 20)
    first = read_dataset(write_folder(tmp_path / "data", images))
    once = stored_bytes()
    read_dataset(write_folder(tmp_path / "data", noise_images("ab", 20, seed=1)))
    assert np.array_equal(first.train.store.read([0])[0], images["a"][0])
    assert stored_bytes() == 2 * once
    del first
    gc.collect()
    read_dataset(tmp_path / "data")
    assert stored_bytes() == once


def test_room_on_the_disk_is_checked_before_any_decoding(tmp_path, decodings, monkeypatch):
    write_folder(tmp_path, noise_images("ab", 20))
    usage = shutil.disk_usage(tmp_path)._replace(free=39 * 8 * 8 * 3)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ArchloomError, match="ARCHLOOM_CACHE"):
        read_dataset(tmp_path)
    assert not decodings


def test_thinning_keeps_proportions_spares_rare_classes_and_nests():
    counts = {("train", "a"): 6000, ("train", "b"): 3000, ("train", "rare"): 20, ("test", "a"): 980}
    entries = [Entry(f"{part}/{label}/{at}", label, part) for (part, label), n in counts.items() for at in range(n)]
    fewer, more = thinned(entries, 1000), thinned(entries, 2000)
    assert list(Counter((each.part, each.label) for each in fewer).values()) == [600, 300, 20, 98]
    assert set(fewer) < set(more)


def test_resident_images_stay_within_their_room(monkeypatch):
    monkeypatch.setattr(resident, "_HOST_BYTES", 30 * 8 * 8 * 3)
    store, rng = image_set(noise_images("a", 100)).store, np.random.default_rng(0)
    halved = sampling_source(image_set(noise_images("a", 100)).store, np.arange(100), 4).numpy()
    for _ in range(40):
        rows = rng.integers(100, size=16)
        assert np.array_equal(sampling_source(store, rows, 8), store.read(rows))
        assert np.array_equal(sampling_source(store, rows, 4), halved[rows])
        assert sum(each.pixels.nbytes for each in resident._shelves[store].values()) <= resident._HOST_BYTES


@pytest.mark.slow
def test_a_short_time_reads_a_sample_and_a_resumed_run_keeps_it(stripes, zoo, now, tmp_path, monkeypatch):
    monkeypatch.setattr("archloom.data.dataset._FEWEST_IMAGES", 60)
    monkeypatch.setattr(cache.Cache, "seconds_an_image", lambda _: TimePolicy().reading_share * 600 / 90.5)
    train = partial(archloom.train, zoo[1], stripes, out=tmp_path, budget=Budget(time="10m"), size=16, epochs=2)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(Admit, "run", Mock(side_effect=KeyboardInterrupt))
        train()
    monkeypatch.setattr(cache.Cache, "seconds_an_image", lambda _: 0)
    data = train().data
    assert (data.train + data.validation + data.test, "90 of the 180 images" in data.notes[0]) == (90, True)
    assert archloom.export(tmp_path, int8=True).int8.float32.test_accuracy == train().test_accuracy


def test_the_search_sees_a_sample_and_the_winner_everything(stripes, quick, tmp_path, monkeypatch):
    train, seen = Trainer.train, []
    monkeypatch.setattr(Trainer, "train", lambda self, *given: seen.append(len(self.examples)) or train(self, *given))
    result = archloom.search(stripes, out=tmp_path, training={"search_images": 100}, **quick)
    assert (set(seen[:-1]), result.search["probe_images"], seen[-1]) == ({100}, 100, result.data.train)


def test_a_group_that_a_sampled_run_has_seen_is_no_test_for_a_later_run(tmp_path):
    files = sorted(write_folder(tmp_path, noise_images("ab", 150)).glob("*/*.png"))
    groups = {f"{file.parent.name}/{file.name}": at // 10 for at, file in enumerate(files)}
    (tmp_path / "t.csv").write_text("path,label,group\n" + "".join(f"{p},{p[0]},{g}\n" for p, g in groups.items()))
    first = read_dataset(tmp_path, allow=lambda _: 40, layout=Layout(group="none")).split
    shown = {groups[path] for path in {**first.train, **first.validation}}
    assert shown & {groups[path] for path in read_dataset(tmp_path / "t.csv").split.test}
    assert not shown & {groups[path] for path in read_dataset(tmp_path / "t.csv", earlier=first).split.test}
