import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close
from torchvision.ops import FeaturePyramidNetwork

import archloom
from archloom import ArchloomError
from archloom.networks import families
from archloom.networks.backbone import Backbone
from archloom.networks.families import as_architecture, build_network, read_architecture
from archloom.records.data import Split
from archloom.records.result import Result
from archloom.tasks.classification import exporting
from tests.fixtures.release_0_4 import stored_run
from tests.making import python, striped_images, write_folder

ROOT = Path(__file__).parents[3]
ON_A_DEVICE = """
import runpy, sys

class OnlyTheSmallInstall:
    def find_spec(self, name, *_):
        if name in "torch timm numba scipy onnx matplotlib joblib filelock jinja2 networkx pyarrow".split():
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, OnlyTheSmallInstall())
runpy.run_module("archloom", run_name="__main__")
"""


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_a_torch_export_program_runs_at_any_batch_size_without_archloom(run):
    path, described = archloom.export(run, format="pt2").path, {"metadata.json": ""}
    program, model = torch.export.load(path, extra_files=described).module(), archloom.load(run)
    for images in (torch.rand(1, 3, 32, 32), torch.rand(5, 3, 32, 32)):
        assert_close(program(images), model.module(images), atol=1e-4, rtol=1e-4)
    assert json.loads(described["metadata.json"])["classes"] == model.classes
    assert all(getattr(node.target, "namespace", "aten") == "aten" for node in program.graph.nodes)
    assert zipfile.is_zipfile(path)


@pytest.mark.parametrize(("int8_ms", "recommended"), [(0.5, True), (0.95, False)])
def test_int8_is_measured_and_recommended_only_when_it_wins(run, stripes, monkeypatch, int8_ms, recommended):
    times = iter([1, int8_ms])
    monkeypatch.setattr(exporting, "measure_latency", lambda model: next(times))
    export = archloom.export(run, int8=True)
    assert export.int8.recommended == recommended
    assert export.int8.float32.test_accuracy == Result.read(run / "result.json").test_accuracy
    assert b"QuantizeLinear" in export.path.read_bytes()
    assert archloom.evaluate(export.path, stripes).accuracy > 0.85


def test_a_finalist_exports_as_it_raced(run):
    result = Result.read(run / "result.json")
    other = next(each for each in result.candidates if each.race and each.id != result.winner)
    export = archloom.export(run, candidate=other.id)
    paths = json.loads((run / "split.json").read_text())["validation"]
    answers = archloom.predict(export.path, [Path(result.data.source, path) for path in paths])
    assert np.mean([each.label == Path(each.path).parent.name for each in answers]) == other.validation_accuracy
    assert read_architecture(export.architecture) == as_architecture(other.architecture)
    with pytest.raises(ArchloomError, match="was not trained"):
        archloom.export(run, candidate=999)
    with pytest.raises(ArchloomError, match="exists"):
        archloom.export(run, out=export.path)


@pytest.mark.parametrize("name", ["assembly", "darts", "nb201", "mobile", "cnn"])
def test_any_family_is_a_backbone_for_a_feature_pyramid(name):
    stored = stored_run(name) / "architecture.json"
    architecture = read_architecture(stored)
    backbone = Backbone(architecture.build(), architecture.size).train()
    pyramid = FeaturePyramidNetwork(backbone.channels, 8)(backbone(torch.rand(2, 3, 96, 128)))
    assert len(pyramid) > 1
    assert [each.shape for each in pyramid.values()] == [
        (2, 8, 96 // stride, 128 // stride) for stride in backbone.strides
    ]
    sum(each.square().sum() for each in pyramid.values()).backward()
    assert all(each.grad is not None for each in backbone.parameters())


def test_a_backbone_gives_the_trained_network_s_own_maps(stripes, quick, zoo, tmp_path):
    archloom.search(stripes, out=tmp_path, **{**quick, "epochs": 1, "assemble": {"zoo": zoo[:1], "passes": 1}})
    model, images = archloom.load(tmp_path), torch.rand(1, 3, 32, 32)
    assert_close(model.backbone([2])(images)["2"].shape[2:], torch.Size([16, 16]))
    stem = model.module.blocks[0][0](model.module.normalise(images))
    assert_close(model.backbone([2]).body.get_submodule("blocks.0.0")(model.module.normalise(images)), stem)
    with pytest.raises(ArchloomError, match="at the strides"):
        model.backbone([3])


def test_training_starts_from_another_run_s_weights_on_new_classes(finished_run, stripes, tmp_path):
    old = {name: [np.asarray(Image.open(path)) for path in stripes.glob(f"{name}/*")] for name in ("down", "across")}
    fresh = striped_images(60, seed=3)
    data = write_folder(
        tmp_path / "data", {"upright": old["down"] + fresh["down"], "flat": old["across"] + fresh["across"]}
    )
    options = {"epochs": 1, "from_": finished_run, "training": {"learning_rate": 1e-9}}
    result = archloom.train(finished_run, data, out=tmp_path / "new", **options)
    assert (result.classes, result.test_accuracy > 0.9) == (["flat", "upright"], True)
    earlier, later = (Split.read(run / "split.json") for run in (finished_run, tmp_path / "new"))
    assert earlier.seen() & set(later.train.values())
    assert not earlier.seen() & set(later.test.values())
    assert archloom.evaluate(tmp_path / "new", data).seen == 240 - result.data.test
    before, after = (load_file(run / "model.safetensors") for run in (finished_run, tmp_path / "new"))
    name = next(name for name, each in before.items() if each.dim() == 4)
    assert_close(after[name], before[name])
    with pytest.raises(ArchloomError, match="another architecture"):
        archloom.train("gdas-v1", data, out=tmp_path / "other", **options)


def test_a_device_without_torch_measures_predicts_and_evaluates(finished_run, stripes):
    model = finished_run / "model.onnx"
    timing = json.loads(python("-c", ON_A_DEVICE, "measure", model, "--json").stdout)
    assert timing["made_latency_ms"] == Result.read(finished_run / "result.json").latency_ms
    assert timing["latency_ms"] > 0
    assert ",down," in python("-c", ON_A_DEVICE, "predict", model, stripes / "down/1.png").stdout
    assert "Accuracy" in python("-c", ON_A_DEVICE, "evaluate", model, stripes).stdout
    assert "with its dependencies" in python("-c", ON_A_DEVICE, "check", stripes).stderr


@pytest.mark.parametrize("kind", ["turned photo", "transparent", "sixteen bits"])
def test_the_example_agrees_with_predict(finished_run, tmp_path, kind):
    pixels, path, exif = striped_images(1, seed=5)["slanted"][0], tmp_path / "image.png", Image.Exif()
    exif[0x0112] = 6
    if kind == "turned photo":
        Image.fromarray(pixels).resize((1600, 1200)).save(path, "JPEG", exif=exif)
    else:
        Image.fromarray(
            np.dstack([pixels, pixels[..., 0]]) if kind == "transparent" else pixels[..., 0] * np.uint16(99)
        ).save(path)
    (expected,) = archloom.predict(finished_run, path)
    printed = python(ROOT / "examples/classify.py", finished_run / "model.onnx", path).stdout
    assert printed == f"{expected.label} {expected.confidence:.4f}\n"


def test_a_model_keeps_the_bit_depth_of_its_images(quick, tmp_path):
    deep = {name: [each[..., 0] * np.uint16(16) for each in images] for name, images in striped_images(40).items()}
    data = write_folder(tmp_path / "data", deep)
    assert (
        archloom.train(quick["assemble"]["zoo"][1], data, out=tmp_path / "run", size=32, epochs=6).test_accuracy > 0.85
    )
    model, image = archloom.load(tmp_path / "run/model.onnx"), deep["down"][0]
    (as_deep,), (as_bytes,) = model.predict(image), model.predict((image / 4095 * 255).round().astype(np.uint8))
    assert as_deep == as_bytes


def test_a_search_on_arrays(quick, tmp_path):
    images = striped_images(40)
    data = np.concatenate(list(images.values())), np.repeat(list(images), 40)
    result = archloom.search(data, out=tmp_path, **quick)
    assert archloom.search(data, out=tmp_path, **quick) == result
    assert archloom.evaluate(tmp_path, data).unseen_accuracy == result.test_accuracy > 0.8
    with pytest.raises(ArchloomError, match="--data"):
        archloom.export(tmp_path, int8=True)


def test_an_enormous_architecture_is_refused_before_it_fills_the_memory(monkeypatch):
    mlp, cells = (read_architecture(stored_run(name) / "architecture.json") for name in ("mlp", "nb201"))
    with pytest.raises(ArchloomError, match="over 500,000,000 parameters"):
        build_network(mlp.replace(widths=(32768,)), None)
    monkeypatch.setattr(families, "_MOST_PARAMETERS", 1_000_000)
    with pytest.raises(ArchloomError, match="over 1,000,000 parameters"):
        build_network(cells.replace(width=512, depth=32), None)
