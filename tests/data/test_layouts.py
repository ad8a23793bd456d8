"""Labels, parts and groups are found where people keep them, and a doubt names the setting that settles it."""

import json
import re
import shutil

import numpy as np
import pandas
import pytest
from PIL import Image

from archloom import ArchloomError
from archloom.data.layout import Layout
from archloom.data.sources import list_data
from tests.making import put

NUMBERS = range(24)
LABELS = ["ant", "bee"] * 12


def write(root, *patterns, tables=None):
    """Each image's one pixel is its number. A table is a header, or None, and a pattern for its rows."""

    def filled(pattern, n):
        part = "test" if n >= 18 else "train"
        return pattern.format(n=n, label=LABELS[n], bee=n % 2, ant=1 - n % 2, part=part, half=n // 12, pair=n // 2)

    for pattern in patterns:
        for n in NUMBERS:
            put(root / filled(pattern, n), Image.new("L", (1, 1), n), format="PNG")
    for name, (header, row) in (tables or {}).items():
        for file in {filled(name, n) for n in NUMBERS}:
            rows = [filled(row, n) for n in NUMBERS if filled(name, n) == file]
            put(root / file, rows if header is None else [header, *rows])
    return root


def read(data, **settings):
    """The entries by their images' numbers, and all that the user is told."""
    listing = list_data(data, Layout(**settings))
    entries = {np.asarray(Image.open(listing.file(each))).item(): each for each in listing.entries if not each.span}
    assert not entries or len(entries) == len(listing.entries)
    return [entries[n] for n in sorted(entries)] or listing.entries, " ".join([listing.labels_from, *listing.notes])


RECORD = '{{"file_name": "{n}.png", "label": "{label}"}}'
PLAIN = {
    "a table beside batches": (
        "images_part_{half}/IMG_{n}.jpg",
        {"metadata.csv": ("image_id,dx,age", "IMG_{n},{label},5")},
    ),
    "ids": (
        "train_images/a{n}.jpg",
        {"train.csv": ("id,label", "a{n},{label}"), "sample_submission.csv": ("id,label", "a{n},ant")},
    ),
    "numbers as ids": ("train/{n}.png", {"trainLabels.csv": (",id,label", "{pair},{n},{label}")}),
    "numbers with a point": ("p/{n}.png", {"t.csv": ("id,label", "{n}.0,{label}")}),
    "a number and a name for each class": ("p/{n}.jpg", {"t.csv": ("image,class_id,species", "{n}.jpg,{bee},{label}")}),
    "a column of any name": ("p/{n}.jpg", {"t.tsv": ("Foto\tArt\twidth", "{n}.JPG\t{label}\t{half}")}),
    "another machine's paths": (
        "upload/{n}.jpg",
        {"t.csv": ("image,id,choice", "/data/upload/{n}.jpg,{pair},{label}")},
    ),
    "paths from Windows": ("p/{n}.jpg", {"t.csv": ("file;class", "C:\\Users\\me\\{n}.jpg;{label}")}),
    "a list with spaces": ("my photos/big {n}.jpg", {"meta/list.txt": (None, "my photos/big {n}.jpg {label}")}),
    "a list with the label first": ("p/{n}.jpg", {"list.txt": (None, "{label} p/{n}.jpg")}),
    "JSON lines": ("{n}.png", {"metadata.jsonl": (None, RECORD)}),
    "names": ("{label}.{n}.jpg", {}),
    "names with more in them": ("images/IMG_2024_{n}_{label} (2).jpg", {}),
    "names in batches": ("batch{half}/{label}{n}.jpg", {}),
    "a table that agrees with the folders": (
        "{label}/{pair}.png",
        {"t.csv": ("file,label", "{label}/{pair}.png,{bee}")},
    ),
    "a table of checksums": ("{label}/{n}.png", {"sums.csv": ("file,md5,photographer", "{n}.png,f{n},p{half}")}),
    "a table whose numbers fit several files": ("{label}/{pair}.png", {"history.csv": ("id,loss", "{pair},0.{n}")}),
    "a table about something else": (
        "{label}/{n}.png",
        {"log.csv": ("epoch,class", "{n},{half}"), "README.txt": (None, "See {n}")},
    ),
}
IN_PARTS = {
    "metadata": (
        "{part}/batch{half}/{n}.png",
        {"{part}/metadata.csv": ("file_name,label", "batch{half}/{n}.png,{label}")},
    ),
    "one-hot": (
        "{part}/{n}_jpg.rf.jpg",
        {"{part}/_classes.csv": ("filename, ant, bee", "{n}_jpg.rf.jpg, {ant}, {bee}")},
    ),
    "lists": ("images/{n}.jpg", {"{part}_list.txt": (None, "images/{n}.jpg {label}")}),
    "lists without labels": ("images/{label}/{n}.jpg", {"meta/{part}.txt": (None, "{label}/{n}")}),
    "a column of any name": ("p/{n}.jpg", {"t.csv": ("path,label,dataset", "p/{n}.jpg,{label},{part}")}),
    "one table for both folders": ("{part}/{n}.jpg", {"labels.csv": ("path,label", "{part}/{n}.jpg,{label}")}),
    "folders with longer names": ("seg_{part}/seg_{part}/{label}/{n}.jpg", {}),
    "camel case": ("{part}/{n}.png", {"{part}Labels.csv": ("id,label", "{n},{label}")}),
    "a class called person": ("{part}/{n}.png", {"t.csv": ("file,ant,bee,person", "{n}.png,{ant},{bee},0")}),
    "parts within the classes": ("{label}/{part}/{n}.jpg", {}),
    "names": ("{part}/{label}_{n}.jpg", {}),
}


@pytest.mark.parametrize("name", PLAIN)
def test_labels_are_found(name, tmp_path):
    pattern, tables = PLAIN[name]
    entries, said = read(write(tmp_path, pattern, tables=tables))
    assert [(each.label, each.part) for each in entries] == [(label, "train") for label in LABELS]
    assert said.startswith("the file names" if name.startswith("names") else ("the column", "the names of the folders"))


@pytest.mark.parametrize("name", IN_PARTS)
def test_parts_are_found_in_a_folder_and_in_its_archive(name, tmp_path):
    pattern, tables = IN_PARTS[name]
    entries, _ = read(write(tmp_path / "data", pattern, tables=tables))
    assert [(each.label, each.part) for each in entries] == list(
        zip(LABELS, ["train"] * 18 + ["test"] * 6, strict=True)
    )
    archived, _ = read(shutil.make_archive(tmp_path / "all", "zip", tmp_path, "data"))
    assert {(each.path.removeprefix("data/"), *each[1:3]) for each in archived} == {each[:3] for each in entries}


@pytest.mark.parametrize("name", ["a table beside batches", "ids", "another machine's paths", "JSON lines"])
def test_a_table_can_be_given_by_itself(name, tmp_path):
    pattern, tables = PLAIN[name]
    entries, said = read(write(tmp_path, pattern, tables=tables) / next(iter(tables)))
    assert ([each.label for each in entries], next(iter(tables)) in said) == (LABELS, True)


def test_json_from_file_to_label(tmp_path):
    put(tmp_path / "labels.json", [json.dumps({f"{n}.png": LABELS[n] for n in NUMBERS})])
    assert [each.label for each in read(write(tmp_path, "p/{n}.png"))[0]] == LABELS


DOUBTS = {
    "a table beside other folders": (
        ["site{half}/{n}.png"],
        {"t.csv": ("path,kind", "{n}.png,{label}")},
        "--labels kind",
    ),
    "two columns": (["p/{n}.png"], {"t.csv": ("path,kind,camera", "{n}.png,{label},{half}")}, "--labels kind"),
    "two tables": (
        ["p/{n}.png"],
        {"a.csv": ("path,label", "{n}.png,{half}"), "b.csv": ("path,label", "{n}.png,{label}")},
        "--labels b.csv:label",
    ),
    "a column beside names": (
        ["{label}.{n}.png"],
        {"t.csv": ("file,camera", "{label}.{n}.png,{half}")},
        "--labels names",
    ),
    "masks in folders": (["{label}/images/{n}.png", "{label}/masks/{n}.png"], {}, "--ignore 'masks'"),
    "masks by name": (["{label}/{label} ({n}).png", "{label}/{label} ({n})_mask.png"], {}, "--ignore '*_mask*'"),
    "a set in itself": (["{label}/{n}.png", "insects/{label}/{n}.png"], {}, "--ignore ./insects"),
    "classes within patients": (["patient{pair}/{label}/{n}.png"], {}, "--labels subfolders"),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_a_doubt_names_the_setting_that_settles_it(name, tmp_path):
    patterns, tables, setting = DOUBTS[name]
    with pytest.raises(ArchloomError, match=re.escape(setting)):
        read(write(tmp_path, *patterns, tables=tables))
    option, value = setting.removeprefix("--").replace("'", "").split()
    assert [each.label for each in read(tmp_path, **{option: value})[0]] == LABELS


@pytest.mark.parametrize(
    ("patterns", "tables", "message"),
    [
        (["{part}_images/{n}.png"], {}, "have no labels"),
        (["images_part_{half}/{n}.png"], {"labels.xlsx": (None, "")}, "labels.xlsx.*--labels folders"),
        (["IMG_{n}.png", "DSC_{n}.png"], {}, "have no labels"),
        (["p/{n}.png"], {"t.csv": ("path,label", "{n}.png,{label}|{half}")}, r"line 2: 'ant\|0' looks like several"),
        (["p/{n}.png"], {"t.csv": ("path,label", "{n}.png,0.{n}1")}, "measurements"),
        (["p/{n}.png"], {"t.csv": ("path,ant,old", "{n}.png,{ant},{half}")}, "--labels ant.*--labels old"),
        (["p/{n}.png"], {"t.csv": ("path,label", "{pair}.png,{label}")}, "several labels"),
        (["a/{n}.png", "b/{n}.png"], {"t.csv": ("id,label", "{n},{label}")}, "0 could be 'a/0.png', 'b/0.png'"),
    ],
)
def test_what_cannot_be_settled_is_explained(patterns, tables, message, tmp_path):
    with pytest.raises(ArchloomError, match=message):
        read(write(tmp_path, *patterns, tables=tables))


@pytest.mark.parametrize("setting", ["labels", "group", "split", "ignore"])
def test_a_misspelt_setting_is_refused(setting, tmp_path):
    with pytest.raises(ArchloomError, match="kynd"):
        read(write(tmp_path, "{label}/{n}.png"), **{setting: "kynd"})


@pytest.mark.parametrize(
    "classes", [("with_mask", "without_mask"), ("mask", "nomask"), ("train_station", "bus"), ("0", "1")]
)
def test_classes_that_only_sound_like_something_else(classes, tmp_path):
    write(tmp_path, "{label}/{pair}.png")
    for old, new in zip(LABELS, classes, strict=False):
        (tmp_path / old).rename(tmp_path / new)
    assert [each.label for each in read(tmp_path)[0]] == [*classes] * 12


def test_dev_is_the_validation_part(tmp_path):
    (write(tmp_path, "{part}/{label}/{n}.png") / "test").rename(tmp_path / "dev")
    assert [each.part for each in read(tmp_path)[0]] == ["train"] * 18 + ["validation"] * 6


def groups(entries):
    return np.unique([each.group for each in entries], return_inverse=True)[1].tolist()


@pytest.mark.parametrize("column", ["patient_id", "Patient ID", "PatientID", "lesion_id", "video"])
@pytest.mark.parametrize("pattern", ["p/{n}.png", "{label}/{n}.png"])
def test_a_column_of_groups_is_used(column, pattern, tmp_path):
    entries, said = read(write(tmp_path, pattern, tables={"t.csv": (f"path,label,{column}", "{n}.png,{label},{half}")}))
    assert (groups(entries), "(2 groups)" in said) == ([0] * 12 + [1] * 12, True)


def test_any_other_column_with_shared_values_is_named(tmp_path):
    write(tmp_path, "p/{n}.png", tables={"t.csv": ("path,label,tray,fold,serial", "{n}.png,{label},{half},{bee},s{n}")})
    assert "not used: 'fold', 'tray'. " in read(tmp_path)[1]
    assert groups(read(tmp_path, group="tray")[0]) == [0] * 12 + [1] * 12


def test_a_flag_for_validation_rows(tmp_path):
    write(tmp_path, "p/{n}.png", tables={"t.csv": ("fname,labels,is_valid", "{n}.png,{label},{half}")})
    assert [each.part for each in read(tmp_path)[0]] == ["train"] * 12 + ["validation"] * 12
    assert {each.part for each in read(tmp_path, split="none")[0]} == {"train"}


def test_many_numbered_subfolders_are_groups_and_a_few_are_named(tmp_path):
    entries, said = read(write(tmp_path / "many", "{label}/patient {pair:02}/{n}.png"))
    assert (groups(entries), "look like clips or patients" in said) == ([n // 2 for n in NUMBERS], True)
    assert set(groups(read(tmp_path / "many", group="none")[0])) == {0}
    entries, said = read(write(tmp_path / "few", "{label}/visit {half}/{n}.png"))
    assert (set(groups(entries)), "--group subfolders" in said) == ({0}, True)


def test_a_missing_file_does_not_take_its_namesake(tmp_path):
    write(tmp_path, "p/{label}/{pair}.png", tables={"t.csv": ("path,label", "/old/{label}/{pair}.png,{label}")})
    (tmp_path / "p/ant/3.png").unlink()
    assert [each.label for each in list_data(tmp_path / "t.csv").entries if each.path == "p/bee/3.png"] == ["bee"]


def test_files_of_a_format_that_cannot_be_read_are_counted(tmp_path):
    assert "24 .dcm files" in read(write(tmp_path, "{label}/{n}.png", "{label}/{n}.dcm"))[1]


def test_dataframes(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, "p/{n}.png"))
    columns = {"file": [tmp_path / f"p/{n}.png" for n in NUMBERS], "Class": LABELS, "subject": np.arange(24) // 12}
    frame = pandas.DataFrame(columns, index=range(50, 74))
    entries, _ = read({"train": frame[:18], "test": frame[18:]})
    assert ([each.label for each in entries], groups(entries)) == (LABELS, [0] * 12 + [1] * 12)
    assert [each.part for each in entries] == ["train"] * 18 + ["test"] * 6
    for data in ((frame["file"], frame["Class"]), frame.assign(file=[path.read_bytes() for path in frame["file"]])):
        assert [each.label for each in read(data)[0]] == LABELS
    with pytest.raises(ArchloomError, match="row 2: the label is missing"):
        read(frame.assign(Class=[0, 1, np.nan, 1] * 6))


def test_parquet_beside_a_loose_image_and_beside_another_set(tmp_path):
    images = [path.read_bytes() for path in write(tmp_path / "source", "{n}.png").iterdir()]
    for name in ("small", "large"):
        (tmp_path / "hub" / name).mkdir(parents=True)
        pandas.DataFrame({"image": images, "label": LABELS}).to_parquet(tmp_path / f"hub/{name}/train-00000.parquet")
    put(tmp_path / "hub/small/logo.png", Image.new("L", (1, 1)))
    assert [each.label for each in read(tmp_path / "hub/small")[0]] == LABELS
    with pytest.raises(ArchloomError, match="several data sets"):
        read(tmp_path / "hub")


def test_a_list_of_class_numbers_is_not_taken_for_one_of_images(tmp_path):
    put(write(tmp_path, "{label}/{pair}.png") / "classes.txt", ["0 ant", "1 bee"])
    assert [each.label for each in read(tmp_path)[0]] == LABELS


def test_a_table_labels_a_test_folder_that_has_no_classes(tmp_path):
    write(tmp_path, "{part}/{label}/{n}.png", tables={"t.csv": ("file,class_id", "{n}.png,{bee}")})
    for path in list(tmp_path.glob("test/*/*")):
        path.rename(tmp_path / "test" / path.name)
    put(tmp_path / "test_duplicates.txt", ["train/ant/0.png", "train/bee/1.png"])
    entries, _ = read(tmp_path)
    assert ([each.label for each in entries], [each.part for each in entries]) == (
        LABELS,
        ["train"] * 18 + ["test"] * 6,
    )


def test_folders_of_patients_are_groups_also_where_a_table_has_the_labels(tmp_path):
    write(
        tmp_path, "scans/p{pair:02}/{bee}.png", tables={"t.csv": ("path,label", "scans/p{pair:02}/{bee}.png,{label}")}
    )
    assert groups(read(tmp_path / "t.csv")[0]) == [n // 2 for n in NUMBERS]


def test_augmented_copies_are_grouped_by_their_original_s_name(tmp_path):
    assert groups(read(write(tmp_path, "{label}/{half}_jpg.rf.{n:032x}.jpg"))[0]) == [0] * 12 + [1] * 12


def test_the_folders_as_they_are_may_have_a_class_called_train(tmp_path):
    (write(tmp_path, "{label}/{part}_photos/{n}.png") / "bee").rename(tmp_path / "train")
    assert [each.label for each in read(tmp_path, labels="folders")[0]] == ["ant", "train"] * 12
