"""Whole runs on data that invites a flattering figure."""

import json

import numpy as np
import pytest
from PIL import Image

import archloom
from tests.making import command, photo, put, python, striped_images, write_folder


@pytest.mark.slow
def test_copies_with_random_labels_score_at_chance(zoo, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(120):
        image = photo(rng, 48)
        for quality in (95, 90, 85, 80):
            put(tmp_path / "data" / "ab"[number % 2] / f"{rng.integers(1 << 40):x}.jpg", image, quality=quality)
    result = archloom.train(zoo[1], tmp_path / "data", out=tmp_path / "run", size=16, epochs=10)
    assert (result.training.losses[-1] < 0.5, result.test.beats_baseline) == (True, False)
    assert (result.data.near_copies, 4 * result.test.groups) == (480, result.test.images)
    assert "Some of the near-copies" in archloom.report(tmp_path / "run").read_text()
    assert "the network sees them at 16 px" in result.notes[-1]


@pytest.mark.slow
def test_a_thermal_camera_s_images_with_a_table_beside_other_folders(zoo, tmp_path):
    rows = ["image,pattern"]
    for name, images in striped_images(40).items():
        for number, pixels in enumerate(images):
            thermal = Image.fromarray(pixels[..., 0] + np.uint16(29500))
            last = put(tmp_path / f"data/line{number % 2}/{name[0]}{number}.tif", thermal)
            rows.append(f"{last.stem},{name}")
    put(tmp_path / "data/table.csv", rows)
    data, run = tmp_path / "data", tmp_path / "run"
    assert archloom.train(zoo[1], data, out=run, size=32, epochs=6, labels="pattern").test_accuracy > 0.85
    scored = json.loads(command("evaluate", run, data, "--labels", "pattern", "--json").stdout)
    assert (scored["unseen"]["accuracy"] > 0.85, scored["labels_from"]) == (True, "the column pattern of table.csv")
    (answer,) = archloom.predict(run, last)
    assert python("examples/classify.py", run / "model.onnx", last).stdout.split() == [
        "slanted",
        f"{answer.confidence:.4f}",
    ]
    assert archloom.export(run, int8=True).int8.float32.test_accuracy == scored["unseen"]["accuracy"]


def test_evaluate_leads_with_the_images_that_the_run_has_not_seen(finished_run, stripes, tmp_path):
    wrong = dict(zip(["down", "slanted", "across"], striped_images(4, seed=9).values(), strict=True))
    write_folder(tmp_path, wrong)
    for path in list(json.loads((finished_run / "split.json").read_text())["train"])[::4]:
        put(tmp_path / path.replace(".", "-old."), Image.open(stripes / path))
    assert command("evaluate", finished_run, tmp_path).stdout.startswith("Accuracy: 0.00% on 12 images")
