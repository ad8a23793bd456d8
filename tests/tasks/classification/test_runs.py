import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

import archloom
from archloom import ArchloomError, Budget
from archloom.records.result import Result
from tests.making import striped_images, weights, write_folder


def test_a_run_holds_an_accurate_model_inside_its_limit(finished_run):
    result = json.loads((finished_run / "result.json").read_text())
    assert (result["format"], result["method"], result["size"]) == (2, "assemble", 32)
    assert result["classes"] == ["across", "down", "slanted"]
    assert min(result["validation_accuracy"], result["test_accuracy"]) > 0.85
    assert result["params"] == sum(each.numel() for each in archloom.load(finished_run).module.parameters()) <= 60_000
    assert result["architecture"] == json.loads((finished_run / "architecture.json").read_text())
    assert {donor["name"] for donor in result["donors"]} == {
        block["donor"] for block in result["architecture"]["blocks"]
    }


def test_the_onnx_file_stands_alone(finished_run, stripes):
    session = onnxruntime.InferenceSession(finished_run / "model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    paths, model = sorted(stripes.glob("*/1?.png")), archloom.load(finished_run)
    images = np.stack([np.asarray(Image.open(path)) for path in paths]).transpose(0, 3, 1, 2).astype(np.float32) / 255
    (logits,) = session.run(None, {"images": images})
    assert [classes[index] for index in logits.argmax(1)] == [each.label for each in model.predict(paths)]
    assert_close(model.module(torch.from_numpy(images)), torch.from_numpy(logits), atol=1e-3, rtol=1e-3)
    assert {node.domain for node in onnx.load(finished_run / "model.onnx").graph.node} == {""}


def test_paths_images_and_arrays_give_one_answer(finished_run, stripes):
    model, path = archloom.load(finished_run / "model.onnx"), stripes / "down/3.png"
    answers = [model.predict(each)[0] for each in (path, str(path), Image.open(path), np.asarray(Image.open(path)))]
    assert {(answer.label, answer.confidence) for answer in answers} == {("down", answers[0].confidence)}


def test_evaluation_tells_seen_images_from_unseen(finished_run, stripes):
    result, evaluation = Result.read(finished_run / "result.json"), archloom.evaluate(finished_run, stripes)
    assert (evaluation.images, evaluation.seen) == (180, 180 - result.data.test)
    assert evaluation.unseen_accuracy == result.test_accuracy


def test_test_images_influence_nothing(stripes, quick, tmp_path):
    for name, seed in (("first", 1), ("second", 2)):
        shutil.copytree(stripes, tmp_path / name / "train")
        write_folder(tmp_path / name / "test", striped_images(5 * seed, size=32 * seed, seed=seed))
        archloom.search(tmp_path / name, out=tmp_path / f"{name}-run", **{**quick, "epochs": 1})
    assert_close(weights(tmp_path / "first-run"), weights(tmp_path / "second-run"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"latency": "1us"}, r"smallest network .* has [\d.]+ms"),
        ({"time": "2s"}, r"at least --time \d+s"),
    ],
)
def test_an_impossible_budget_is_refused_and_leaves_nothing(stripes, quick, tmp_path, limit, message):
    with pytest.raises(ArchloomError, match=message):
        archloom.search(stripes, out=tmp_path / "run", budget=Budget(**limit), **quick)
    assert not (tmp_path / "run").exists()


def test_the_smallest_reachable_figure_is_reachable(stripes, quick, tmp_path):
    smallest = archloom.check(stripes, size=32, assemble=quick["assemble"]).smallest
    assert (
        archloom.search(stripes, out=tmp_path, budget=Budget(params=smallest.params), **quick).params <= smallest.params
    )


def test_check_lists_the_whole_models_that_fit(stripes, zoo):
    found = archloom.check(stripes, budget=Budget(params="300k"), assemble={"zoo": zoo}).stock_models
    assert [name.split("[")[0] + name.split("]")[1] for name in found] == ["test_efficientnet at 224 px"]


@pytest.mark.usefixtures("now")
@pytest.mark.slow
def test_a_network_too_slow_for_the_time_is_refused(stripes, tmp_path):
    with pytest.raises(ArchloomError, match="train a network of this size"):
        archloom.train(
            "test_resnet",
            stripes,
            out=tmp_path,
            size=1024,
            device="cpu",
            budget=Budget(time="20s"),
            training={"pretrained": False},
        )


def test_training_only_stitches_and_head_leaves_the_blocks_as_they_were(stripes, zoo, tmp_path):
    result = archloom.train(zoo[1], stripes, out=tmp_path, size=32, epochs=2, assemble={"finish": "stitches"})
    assert result.training.trained_params == 96 * 3 + 3
    donated = load_file(Path(zoo[1]) / "model.safetensors")["layer2.0.conv1.weight"]
    assert torch.equal(weights(tmp_path)["blocks.0.2.0.conv1.weight"], donated)


@pytest.mark.slow
def test_a_timm_model_trains_from_scratch(stripes, tmp_path):
    result = archloom.train("test_resnet", stripes, out=tmp_path, epochs=10, training={"pretrained": False})
    assert result.test_accuracy > 0.85


def test_a_run_leaves_the_callers_random_numbers_alone(stripes, quick, tmp_path):
    before = torch.get_rng_state()
    with torch.no_grad():
        archloom.search(stripes, out=tmp_path, method="finetune", **{**quick, "epochs": 1})
    assert torch.equal(torch.get_rng_state(), before)
