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
from archloom.cost import deciding
from archloom.errors import DivergedError
from archloom.pipeline import admission, race
from archloom.pipeline.ranking import ranked
from archloom.runs.folder import RunFolder
from archloom.runs.ledger import Ledger
from archloom.runs.result import Result
from archloom.training.trainer import Trainer
from tests.making import striped_images, write_folder

FIXTURES = Path(__file__).parents[1] / "fixtures"
LIMIT = Budget(params="60k")


def weights(run):
    return load_file(run / "model.safetensors")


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


@pytest.mark.parametrize("stop_at_entry", [2, 4, 9, 12, 15, 19, 22])
def test_a_stopped_run_resumes_to_the_same_model(finished_run, stripes, quick, tmp_path, monkeypatch, stop_at_entry):
    record, entries = Ledger.record, []

    def record_then_stop(self, **changes):
        record(self, **changes)
        entries.append(changes)
        if len(entries) == stop_at_entry:
            raise KeyboardInterrupt

    monkeypatch.setattr(Ledger, "record", record_then_stop)
    with pytest.raises(KeyboardInterrupt):
        archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    archloom.search(stripes, out=tmp_path, budget=LIMIT, **quick)
    assert_close(weights(tmp_path), weights(finished_run), rtol=0, atol=0)


def test_test_images_influence_nothing(stripes, quick, tmp_path):
    for name, seed in (("first", 1), ("second", 2)):
        shutil.copytree(stripes, tmp_path / name / "train")
        write_folder(tmp_path / name / "test", striped_images(5 * seed, size=32 * seed, seed=seed))
        archloom.search(tmp_path / name, out=tmp_path / f"{name}-run", **{**quick, "epochs": 1})
    assert_close(weights(tmp_path / "first-run"), weights(tmp_path / "second-run"), rtol=0, atol=0)


def test_a_run_is_never_overwritten(finished_run, stripes, quick, tmp_path):
    before = (finished_run / "result.json").read_text()
    assert archloom.search(stripes, out=finished_run, budget=LIMIT, **quick) == Result.model_validate_json(before)
    with pytest.raises(ArchloomError, match="another seed"):
        archloom.search(stripes, out=finished_run, budget=LIMIT, seed=1, **quick)
    with pytest.raises(ArchloomError, match="other data"):
        archloom.search(write_folder(tmp_path, striped_images(9, seed=4)), out=finished_run, budget=LIMIT, **quick)
    with pytest.raises(ArchloomError, match="holds other files"):
        archloom.search(stripes, out=tmp_path, **quick)
    assert (finished_run / "result.json").read_text() == before


def test_a_second_process_is_turned_away(stripes, quick, tmp_path):
    with RunFolder(tmp_path).writing(), pytest.raises(ArchloomError, match="Another archloom"):
        archloom.search(stripes, out=tmp_path, **quick)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"params": 10}, r"smallest network .* has [\d,]+ parameters"),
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


def test_real_measurements_overrule_estimates(stripes, quick, tmp_path, monkeypatch):
    """The first proposal times too slow when admitted, and the race's winner when exported."""
    measure, admissions, winners = admission.measure_cost, [], []

    def slow_first(*arguments, **options):
        admissions.append(measure(*arguments, **options))
        return type(admissions[0])(1, 1, 999) if len(admissions) == 1 else admissions[-1]

    def slow_winner(model, rounds):
        winners.append(model)
        return 999 if model == winners[0] else 1

    monkeypatch.setattr(admission, "measure_cost", slow_first)
    monkeypatch.setattr(deciding, "measure_latency", slow_winner)
    monkeypatch.setattr(deciding, "relative_latency", lambda *_: 1e6)
    result = archloom.search(stripes, out=tmp_path, budget=Budget(latency="50ms"), **quick)
    assert "999ms" in result.candidates[0].failure
    raced = ranked([each for each in result.candidates if each.race], result.data.validation, "macs")
    assert (result.winner, result.latency_ms) == (raced[1].id, 1)


def test_a_machine_that_is_busy_at_the_end_does_not_cost_the_trained_network(stripes, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(deciding, "measure_latency", lambda model, rounds: 999)
    result = archloom.search(stripes, out=tmp_path, budget=Budget(latency="50ms"), **quick)
    assert (result.training.epochs >= 6, result.latency_ms < 50) == (True, True)
    assert "999ms" in result.notes[-1]


def test_a_finalist_that_diverges_is_dropped(stripes, quick, tmp_path, monkeypatch):
    train = Trainer.train

    def diverge_first(self, network, size, length, checkpoint, description):
        if description.startswith("Round 1, 1 of"):
            raise DivergedError("Training diverged.")
        return train(self, network, size, length, checkpoint, description)

    monkeypatch.setattr(Trainer, "train", diverge_first)
    result = archloom.search(stripes, out=tmp_path, **quick)
    assert (result.candidates[0].failure, result.winner > 0) == ("Training diverged.", True)


def test_a_final_training_that_keeps_diverging_leaves_the_winner_of_the_race(stripes, quick, tmp_path, monkeypatch):
    train = Trainer.train

    def diverge_at_the_end(self, network, size, length, checkpoint, description):
        if description == "Training" and length.seconds != 0:
            torch.nn.init.constant_(network.head.linear.weight, float("nan"))
        return train(self, network, size, length, checkpoint, description)

    monkeypatch.setattr(Trainer, "train", diverge_at_the_end)
    result = archloom.search(stripes, out=tmp_path, **quick)
    assert result.validation_accuracy == result.candidates[result.winner].validation_accuracy


def test_a_network_too_slow_for_the_time_is_refused(stripes, tmp_path):
    with pytest.raises(ArchloomError, match="train a network of this size"):
        archloom.train(
            "resnet50",
            stripes,
            out=tmp_path,
            size=512,
            device="cpu",
            budget=Budget(time="20s"),
            training={"pretrained": False},
        )


def test_a_usable_model_exists_when_no_time_is_left_to_train(stripes, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(race, "closing_seconds", lambda *_: 1e6)
    result = archloom.search(stripes, out=tmp_path, budget=Budget(time="40s"), **{**quick, "epochs": None})
    assert result.training.epochs == 0
    assert result.test_accuracy > 0.7


def test_search_only_then_train(stripes, quick, tmp_path):
    found = archloom.search(stripes, out=tmp_path / "found", search_only=True, **quick)
    assert found.test_accuracy is None
    with pytest.raises(ArchloomError, match="archloom train"):
        archloom.load(tmp_path / "found")
    trained = archloom.train(tmp_path / "found/architecture.json", stripes, out=tmp_path / "trained", epochs=6)
    assert (trained.architecture, trained.params) == (found.architecture, found.params)
    assert trained.test_accuracy > 0.85


def test_training_only_stitches_and_head_leaves_the_blocks_as_they_were(stripes, zoo, tmp_path):
    result = archloom.train(zoo[1], stripes, out=tmp_path, size=32, epochs=2, assemble={"finish": "stitches"})
    assert result.training.trained_params == 96 * 3 + 3
    donated = load_file(Path(zoo[1]) / "model.safetensors")["layer2.0.conv1.weight"]
    assert torch.equal(weights(tmp_path)["blocks.0.2.0.conv1.weight"], donated)


def test_a_timm_model_trains_from_scratch(stripes, tmp_path):
    result = archloom.train("test_resnet", stripes, out=tmp_path, epochs=10, training={"pretrained": False})
    assert result.test_accuracy > 0.85


def test_a_run_leaves_the_callers_random_numbers_alone(stripes, quick, tmp_path):
    before = torch.get_rng_state()
    with torch.no_grad():
        archloom.search(stripes, out=tmp_path, method="finetune", **{**quick, "epochs": 1})
    assert torch.equal(torch.get_rng_state(), before)


def test_a_run_of_format_1_opens_whole(tmp_path):
    run = FIXTURES / "run-format-1"
    model, result = archloom.load(run), Result.read(run / "result.json")
    images = striped_images(10, seed=7)
    pixels = np.concatenate(list(images.values()))
    assert [each.label for each in model.predict(pixels)] == [name for name in images for _ in range(10)]
    assert model.module(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).argmax(1).tolist() == sorted([0, 1, 2] * 10)
    assert (result.classes, len(result.architecture["blocks"])) == (list(images), 2)
    assert archloom.evaluate(run, write_folder(tmp_path, images)).seen == 0


def test_a_few_near_misses_do_not_empty_the_race(stripes, quick, tmp_path, monkeypatch):
    measure, admissions = admission.measure_cost, []

    def four_are_too_large(*arguments, **options):
        admissions.append(cost := measure(*arguments, **options))
        return type(cost)(10**9, 1, cost.latency_ms) if 3 <= len(admissions) <= 6 else cost

    monkeypatch.setattr(admission, "measure_cost", four_are_too_large)
    result = archloom.search(stripes, out=tmp_path, budget=Budget(params="10M"), **{**quick, "epochs": 1})
    assert sum(bool(each.race) for each in result.candidates) == 4
