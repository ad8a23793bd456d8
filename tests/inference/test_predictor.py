"""ONNX files that other tools have changed, and the forms in which images are given."""

import json
import shutil

import numpy as np
import onnx
import pandas
import pytest
from PIL import Image

import archloom
from archloom import ArchloomError
from tests.fixtures.release_0_4 import stored_run
from tests.making import striped_images, write_folder

RUN = stored_run("assembly")
IMAGES = striped_images(7, seed=7)
TRUTHS = [name for name in IMAGES for _ in range(7)]


def altered(folder, batch=None, **metadata):
    graph = onnx.load(RUN / "model.onnx")
    if batch:
        for each in (*graph.graph.input, *graph.graph.output):
            each.type.tensor_type.shape.dim[0].dim_value = batch
    earlier = {entry.key: entry.value for entry in graph.metadata_props}
    onnx.helper.set_model_props(graph, earlier | {key: json.dumps(value) for key, value in metadata.items()})
    onnx.save(graph, folder / "altered.onnx")
    return folder / "altered.onnx"


@pytest.mark.parametrize("batch", [1, 5])
def test_a_fixed_batch(batch, tmp_path):
    model = archloom.load(altered(tmp_path, batch))
    assert [each.label for each in model.predict(np.concatenate(list(IMAGES.values())))] == TRUTHS
    assert model.measure().latency_ms > 0


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"classes": list("abcd")}, "names 4 classes"),
        ({"classes": list("ab")}, "names 2 classes"),
        ({"classes": "abc"}, "metadata of .* classes"),
        ({"size": 48}, "does not take the 48 px images"),
        ({"size": "large"}, "metadata of .* size"),
        ({"resize": [1]}, "metadata of .* resize"),
        ({"resize": {"white": 0}}, "white must be above black"),
    ],
)
def test_metadata_that_does_not_fit_the_graph(metadata, message, tmp_path):
    with pytest.raises(ArchloomError, match=message):
        archloom.load(altered(tmp_path, **metadata))


def test_a_series_of_paths_and_the_bytes_of_a_file(tmp_path):
    paths = sorted(write_folder(tmp_path, IMAGES).glob("*/*"))
    assert [each.label for each in archloom.predict(RUN, pandas.Series(map(str, paths), index=range(9, 30)))] == TRUTHS
    assert [each.label for each in archloom.predict(RUN, paths[-1].read_bytes())] == TRUTHS[-1:]


def test_evaluate_counts_a_class_that_the_model_lacks_as_errors(tmp_path):
    write_folder(tmp_path, {**IMAGES, "new": striped_images(7, seed=8)["down"]})
    found = archloom.evaluate(RUN, tmp_path)
    assert (found.accuracy, found.known.accuracy, found.unknown_classes) == (0.75, 1, ["new"])


def test_evaluate_knows_that_frames_are_not_independent(tmp_path):
    for path in list(write_folder(tmp_path, IMAGES).glob("*/*")):
        Image.open(path).transpose(Image.Transpose.ROTATE_180).save(path.with_stem(f"turned{path.stem}"))
        shutil.copy(path, path.with_stem(f"copy{path.stem}"))
    found = archloom.evaluate(RUN, tmp_path)
    assert (found.images, found.copies, found.groups) == (42, 21, 21)
