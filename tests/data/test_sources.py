"""Every kind of data gives what the same images give as class folders."""

import io
import json
import os
import shutil
import struct
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
import torchvision
from PIL import Image

from archloom import ArchloomError
from archloom.data import packs
from archloom.data.dataset import read_dataset
from archloom.storage import cache_folder
from tests.making import noise_images, write_folder

IMAGES = noise_images(["007", "NA", "été"], 8)
PIXELS = np.concatenate(list(IMAGES.values()))
NUMBERS = np.repeat(range(3), 8)
LABELS = [list(IMAGES)[number] for number in NUMBERS]
PATHS = [f"{label}/{at % 8}.png" for at, label in enumerate(LABELS)]


def contents(data, rename=str):
    dataset = read_dataset(data)
    return {
        part: sorted(
            (rename(dataset.summary.classes[label]), images.store.read([row])[0].tobytes())
            for row, label in zip(images.rows, images.labels, strict=True)
        )
        for part, images in (("train", dataset.train), ("validation", dataset.validation))
    } | {
        "test": sorted(
            (rename(label), np.asarray(Image.open(io.BytesIO(file.read_bytes()))).tobytes())
            for file, label in dataset.test_files
        )
    }


def by_number(number):
    return list(IMAGES)[int(number)]


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "photos", IMAGES)


def table(folder, header="path,label", row="{path},{label}", **options):
    rows = [
        row.format(path=path, label=label, at=at) for at, (path, label) in enumerate(zip(PATHS, LABELS, strict=True))
    ]
    (folder / "list.csv").write_text("\n".join([header, *rows]), **options)
    return folder / "list.csv"


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"header": "Path;LABEL", "row": "{path};{label}", "encoding": "utf-8-sig", "newline": "\r\n"},
        {"header": "label\tFile Name", "row": "{label}\t./{path}"},
        {"header": "Field trip 2026,,\n,,\n,filename,class", "row": '{at},"{path}", {label} \n,,'},
        {"header": ""},
        {"header": "# of row,path,label,tags", "row": "{at},{path},{label},x;y"},
    ],
)
def test_a_table_as_people_save_it(folder, saved):
    assert contents(table(folder, **saved)) == contents(folder)


def test_a_table_from_windows_finds_files_from_macos(folder):
    expected, path = contents(folder), table(folder)
    path.write_text(path.read_text().replace("/", "\\"))
    (folder / "été").rename(folder / unicodedata.normalize("NFD", "été"))
    assert contents(path) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,kind,size\nx,y,z", "needs a column with the paths"),
        ("path,label\n007/0.png,a\n007/1.png,", "line 3: the label is missing"),
        ("path,label,split\n007/0.png,a,train\n007/1.png,a,later", "line 3: the split is 'later'"),
        ("path,label,split\n007/0.png,a,test\n007/1.png,a,", "line 3: the split is ''"),
        ("path,label\n007/0.png,cat\n007/1.png,Cat", "line 3: 'Cat' is also spelled 'cat'"),
        ("path,label\n007/0.png,red,green", "line 2: this row has more cells"),
        ("file,image,label\n007/0.png,007/1.png,a", "file and image could each be the path"),
        ('path,label,note\n007/0.png,a,"big\n007/1.png,b,\n007/2.png,b,', "line 2: a quotation mark is not closed"),
        ("path,label\n007/0.png,1\n007/1.png,1.0", "'1.0' is also spelled '1'"),
        ("path,label\n90.png,a\n91.png,b", "line 2: 90.png is not in"),
        ("path,label\n0.png,a\n1.png,b", "line 2: 0.png could be '007/0.png', 'NA/0.png'"),
        ("path,label\n007/0.png,a\n007/1.png,nan", "line 3: the label is missing"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_row(folder, text, message):
    (folder / "list.csv").write_text(text)
    with pytest.raises(ArchloomError, match=message):
        read_dataset(folder / "list.csv")


def test_groups_stay_on_one_side_also_when_a_copy_links_two(tmp_path):
    images = noise_images("ab", 60)
    images["a"][59] = images["a"][0]
    write_folder(tmp_path, images)
    rows = [f"{label}/{at}.png,{label},patient {at // 3}" for label in "ab" for at in range(60)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *rows]))
    split = read_dataset(tmp_path / "list.csv").split
    sides = [{int(path[2:-4]) // 3 for path in part} for part in (split.train, split.validation, split.test)]
    assert sum(map(len, sides)) == 20
    assert all(sides)
    assert any({0, 19} <= side for side in sides)


def test_a_given_test_image_of_a_trained_group_is_not_scored(folder):
    rows = [
        f"{p},{label},{'test' if at % 8 > 5 else 'train'},{at % 7}"
        for at, (p, label) in enumerate(zip(PATHS, LABELS, strict=True))
    ]
    rows = [row if "train" in row or "/6." in row else f"{row}0" for row in rows]
    (folder / "list.csv").write_text("\n".join(["path,label,split,group", *rows]))
    assert {path.split("/")[1] for path in read_dataset(folder / "list.csv").split.test} == {"7.png"}


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar", "zstdtar"])
def test_an_archive(folder, tmp_path, kind):
    expected = contents(folder)
    (folder / "NA" / "._0.png").write_text("from macOS")
    assert contents(shutil.make_archive(tmp_path / "all", kind, tmp_path, "photos")) == expected


def test_an_archive_that_changes_is_read_again(folder, tmp_path):
    before = contents(shutil.make_archive(tmp_path / "all", "zip", folder))
    write_folder(folder, noise_images(IMAGES, 8, seed=1))
    assert before != contents(shutil.make_archive(tmp_path / "all", "zip", folder)) == contents(folder)


def test_an_archive_reaches_nothing_outside_itself(folder, tmp_path):
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(folder, "")
        archive.add(folder / "NA/0.png", "../../../NA/escaped.png")
        link = tarfile.TarInfo("NA/link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(folder / "NA/1.png")
        archive.addfile(link)
    assert list(read_dataset(tmp_path / "all.tar").summary.skipped) == ["NA/link.png"]
    assert not [*tmp_path.parent.rglob("escaped.png"), *cache_folder("").rglob("escaped.png")]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "zstdtar"])
def test_a_cut_off_archive_is_refused(folder, tmp_path, kind):
    path = shutil.make_archive(tmp_path / "all", kind, folder)
    os.truncate(path, 512 * (os.stat(path).st_size // 1024))  # noqa: PTH116
    with pytest.raises(ArchloomError, match="Cannot unpack"):
        read_dataset(path)


def test_a_tar_with_a_linked_class_and_one_with_a_wrong_checksum(folder, tmp_path):
    (folder / "NA").rename(folder / "007" / "more")
    (folder / "NA").symlink_to("007/more")
    path = Path(shutil.make_archive(tmp_path / "all", "gztar", folder))
    assert contents(path) == contents(folder)
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(ArchloomError, match="CRC"):
        read_dataset(path)


def test_an_archive_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "ALWAYS_ALLOWED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/0.bmp", bytes(10_000_000))
    with pytest.raises(ArchloomError, match="200 times its size"):
        read_dataset(tmp_path / "bomb.zip")


def write_parquet(path, folder, rows, labels):
    images = [{"bytes": (folder / PATHS[row]).read_bytes(), "path": PATHS[row]} for row in rows]
    features = {"img": {"_type": "Image"}, "kind": {"names": list(IMAGES), "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table({"img": images, "kind": labels}, metadata=metadata), path)
    return path


def test_parquet_in_shards_with_a_test_part_whose_labels_are_hidden(folder, tmp_path):
    hub = tmp_path / "hub"
    for shard, rows in enumerate((range(10), range(10, 24))):
        write_parquet(hub / f"data/train-0000{shard}-of-00002.parquet", folder, rows, NUMBERS[rows])
    write_parquet(hub / "data/test-00000-of-00001.parquet", folder, range(2), [-1, -1])
    shutil.copy(folder / PATHS[0], hub / "logo.png")
    assert (
        contents(hub) == contents(folder) == contents(write_parquet(tmp_path / "a.parquet", folder, range(24), NUMBERS))
    )
    assert "Left out 2 images whose row has no label." in read_dataset(hub).summary.notes


def test_parquet_from_pandas_with_a_split_column_and_missing_labels(folder, tmp_path):
    columns = {"image": [(folder / path).read_bytes() for path in PATHS], "Label": [*NUMBERS[:-1] * 1.0, np.nan]}
    pyarrow.parquet.write_table(pyarrow.table({**columns, "split": ["train", "test"] * 12}), tmp_path / "a.parquet")
    summary = read_dataset(tmp_path / "a.parquet").summary
    assert (summary.classes, summary.test) == (["0", "1", "2"], 11)


class Squares(torch.utils.data.Dataset):
    classes = tuple(IMAGES)

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):  # it never raises an IndexError
        return torch.from_numpy(PIXELS[index % 24]).permute(2, 0, 1) / 255, torch.tensor(NUMBERS[index % 24])


@pytest.mark.parametrize(
    ("data", "rename"),
    [
        ((PIXELS, LABELS), str),
        ((PIXELS.transpose(0, 3, 1, 2) / 255, NUMBERS.astype(float)), by_number),
        ((PIXELS.astype(int), np.eye(3)[NUMBERS]), by_number),
        ({"Train": list(zip(map(Image.fromarray, PIXELS), LABELS, strict=True))}, str),
        (Squares(), str),
        (torch.utils.data.Subset(Squares(), range(24)), str),
    ],
)
def test_data_in_memory(folder, data, rename):
    assert contents(data, rename) == contents(folder)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (((PIXELS - 128.0) / 64, LABELS), "leave out any normalisation"),
        ((PIXELS, LABELS[1:]), "24 images but 23 labels"),
        ((PIXELS, np.ones((24, 3))), r"train\[0\] has the label"),
        ((PIXELS, NUMBERS + 0.5), "exactly one class"),
        ((np.zeros((4, 8, 8, 8), np.uint8), [0, 0, 1, 1]), r"not \(8, 8, 8\)"),
        ({"holdout": (PIXELS, LABELS)}, "a part 'holdout'"),
        (PIXELS, "Give a path"),
        (7, "Give a path"),
    ],
)
def test_doubtful_data_in_memory_is_refused(data, message):
    with pytest.raises(ArchloomError, match=message):
        read_dataset(data)


def test_npz_in_the_layout_of_medmnist(tmp_path):
    parts = {"train": slice(0, None, 2), "val": slice(1, None, 4), "test": slice(3, None, 4)}
    arrays = {f"{part}_images": PIXELS[rows, ..., 0] for part, rows in parts.items()}
    np.savez_compressed(tmp_path / "a.npz", **arrays, **{f"{p}_labels": NUMBERS[r, None] for p, r in parts.items()})
    dataset = read_dataset(tmp_path / "a.npz")
    assert (dataset.summary.train, dataset.summary.validation, dataset.summary.test) == (12, 6, 6)
    assert np.array_equal(dataset.train.store.read(dataset.train.rows)[..., 2], arrays["train_images"])


def test_npz_with_pickled_objects_is_not_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", images=PIXELS, labels=np.array(LABELS, object))
    with pytest.raises(ArchloomError, match="Save plain arrays"):
        read_dataset(tmp_path / "a.npz")


def test_a_data_set_by_name_comes_through_torchvision(monkeypatch):
    def download(url, download_root, filename, md5):
        rows = slice(0, None, 4) if filename.startswith("t10k") else np.arange(24) % 4 > 0
        values = (PIXELS[rows, ..., 0] if "images" in filename else NUMBERS[rows]).astype(np.uint8)
        header = struct.pack(f">2xBB{values.ndim}I", 8, values.ndim, *values.shape)
        (cache_folder("downloads") / download_root / filename.removesuffix(".gz")).write_bytes(
            header + values.tobytes()
        )

    monkeypatch.setattr(torchvision.datasets.mnist, "download_and_extract_archive", download)
    summary = read_dataset("fashion-mnist").summary
    assert (summary.classes, summary.test) == (["Pullover", "T-shirt/top", "Trouser"], 6)
