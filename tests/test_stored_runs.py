"""What release 0.4.0 stored opens, and gives the answers that 0.4.0 gave.

That release split images in another way, so its runs must also lend no image that they have seen to a test.
"""

import json
import shutil
from operator import itemgetter
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch.testing import assert_close

import archloom
from archloom import ArchloomError
from tests.fixtures import release_0_4 as release
from tests.making import striped_images, tear, write_folder

FIXTURES = Path(__file__).parent / "fixtures"
FAMILIES = ["assembly", "stock", "darts", "nb201", "mobile", "cnn", "mlp", "own"]
SUPERNET = {"epochs": 2, "size": 16, "search_only": True}
SWEEP = {"width": 1 / 32, "size": 8, "epochs": 1}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return release.write_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture
def stored(root, tmp_path):
    """Gives a fresh copy of a stored run, and what 0.4.0 answered for it."""

    def copy_of(name):
        run = release.unpack(name, tmp_path, root)
        return run, read(run / "expected.json")

    return copy_of


@pytest.fixture
def more_data(root, tmp_path):
    """The runs' images as PPM files, and new ones as PNG files."""
    return write_folder(shutil.copytree(root / "data", tmp_path / "more"), striped_images(20, seed=1), "png")


def read(path):
    return json.loads(path.read_text())


def space_of(name):
    return {"space": release.own_space} if name == "own" else {}


def sides(run):
    return {part: set(read(run / "split.json")[part]) for part in ("train", "validation", "test")}


def assert_predicts(model, expected):
    labels, confidences = zip(*expected, strict=True)
    assert len(set(confidences)) > 10, "a constant answer would hide wrong weights"
    predictions = archloom.predict(model, release.new_pixels())
    assert tuple(each.label for each in predictions) == labels
    assert [each.confidence for each in predictions] == pytest.approx(confidences, abs=1e-3)


def assert_computes(network, expected):
    assert torch.tensor(expected).std(0).min() > 1e-2, "constant logits would hide wrong weights"
    assert_close(network(release.answer_images()), torch.tensor(expected), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_a_finished_run_opens_whole(name, stored, root):
    run, expected = stored(name)
    before = read(run / "result.json")
    assert_predicts(run, expected["predictions"])
    assert_computes(archloom.load(run, **space_of(name)).module, expected["logits"])

    scored = archloom.evaluate(run, root / "new")
    assert (scored.accuracy, scored.seen) == (pytest.approx(expected["accuracy"]), 0)
    scored = archloom.evaluate(run, root / "data")
    assert scored.seen == before["data"]["train"] + before["data"]["validation"]
    assert scored.unseen_accuracy == pytest.approx(before["test_accuracy"])

    assert f"{before['test_accuracy']:.2%}" in archloom.report(run).read_text()
    result = release.repeat(name, root, run)
    for field in ("description", "params", "macs", "seconds", "test_accuracy", "winner"):
        assert getattr(result, field) == before[field]


@pytest.mark.parametrize("name", ["assembly", "mlp", "own"])
def test_a_lost_model_is_written_again_from_the_weights(name, stored):
    run, expected = stored(name)
    (run / "model.onnx").unlink()
    assert_predicts(archloom.export(run, **space_of(name)).path, expected["predictions"])


def test_a_finished_run_exports_in_other_forms(stored):
    run, expected = stored("cnn")
    assert_computes(torch.export.load(archloom.export(run, format="pt2").path).module(), expected["logits"])
    compared = archloom.export(run, int8=True).int8
    assert compared.float32.test_accuracy == pytest.approx(read(run / "result.json")["test_accuracy"])


def test_a_finalist_that_lost_can_be_exported(stored):
    run, expected = stored("assembly")
    assert_predicts(archloom.export(run, candidate=expected["candidate"]).path, expected["candidate_predictions"])


@pytest.mark.parametrize("name", ["assembly", "own"])
def test_a_finished_run_is_trained_on_and_its_images_keep_their_sides(name, stored, more_data, tmp_path):
    run, _ = stored(name)
    still = {"learning_rate": 1e-9}
    result = archloom.train(run, more_data, out=tmp_path / "new", from_=run, epochs=1, training=still, **space_of(name))
    assert result.params == read(run / "result.json")["params"]
    before, after = (load_file(each / "model.safetensors") for each in (run, tmp_path / "new"))
    kernels = [key for key, tensor in before.items() if tensor.ndim == 4]
    assert kernels
    assert_close([after[key] for key in kernels], [before[key] for key in kernels], atol=1e-5, rtol=0)
    for part, paths in sides(tmp_path / "new").items():
        assert {path for path in paths if path.endswith(".ppm")} == sides(run)[part]


def test_a_finished_run_is_not_taken_for_one_on_other_data(root, tmp_path):
    run = shutil.copytree(FIXTURES / "supernet-0.4", tmp_path / "run")
    data = shutil.copytree(root / "data", tmp_path / "data")
    options = {**SUPERNET, "space": "macro", "mixpath": {"evaluations": 4, "width": 1 / 64}}
    assert archloom.search(data, out=run, **options).seconds == read(run / "result.json")["seconds"]
    (data / "down/0.ppm").unlink()
    with pytest.raises(ArchloomError, match="other data"):
        archloom.search(data, out=run, **options)


def test_a_supernet_is_searched_again_on_its_own_split(root, tmp_path):
    run = shutil.copytree(FIXTURES / "supernet-0.4", tmp_path / "run")
    archloom.search(root / "data", out=tmp_path / "new", from_=run, mixpath={"evaluations": 2}, **SUPERNET)
    assert sides(tmp_path / "new") == sides(run)


def test_a_finished_sweep_gives_its_rows_and_is_analysed(root, tmp_path):
    out = shutil.copytree(FIXTURES / "sweep-0.4", tmp_path / "sweep")
    rows = read(out / "work/sweep.json")["rows"]
    graphs = archloom.graphs.sample(nodes=4, degree=2)
    assert archloom.graphs.sweep(root / "data", out=out, graphs=graphs, **SWEEP) == rows
    family = archloom.graphs.analyse(out).families["mlp"]
    assert (family.complete_error, family.best_error) == pytest.approx([row["error"] for row in rows])


def test_an_unfinished_sweep_keeps_its_rows(stored, root):
    out, _ = stored("sweep-stopped")
    table = (out / "results.csv").read_text()
    with pytest.raises(ArchloomError, match=r"split the images differently.*--out"):
        release.repeat("sweep-stopped", root, out)
    assert (out / "results.csv").read_text() == table
    assert archloom.graphs.analyse(out).families["mlp"].graphs == 2


def test_a_finished_text_run_opens_whole(stored, root, tmp_path):
    run, expected = stored("text")
    before, model = read(run / "result.json"), archloom.load(run)
    word, probability = next(iter(expected["next_words"].items()))
    assert model.next_words(release.PROMPT) == pytest.approx(expected["next_words"], abs=1e-4)
    assert archloom.evaluate(run, root / "new.txt").perplexity == pytest.approx(expected["perplexity"], rel=1e-4)
    assert archloom.evaluate(run, root / "text.txt").perplexity == pytest.approx(before["test_perplexity"], rel=1e-4)

    state = model.module.start(1)
    for each in ["<eos>", *release.PROMPT.split()]:
        log_probabilities, state = model.module(torch.tensor([model.words.index(each)]), state)
    assert log_probabilities[0, model.words.index(word)].exp().item() == pytest.approx(probability, abs=1e-4)

    assert f"{before['test_perplexity']:.1f}" in archloom.report(run).read_text()
    assert release.repeat("text", root, run).seconds == before["seconds"]
    trained = archloom.train(run, root / "text.txt", out=tmp_path / "new", epochs=1)
    assert (trained.architecture["cell"], trained.params) == (before["architecture"]["cell"], before["params"])


@pytest.mark.parametrize("stage", ["search", "training"])
@pytest.mark.slow
def test_an_unfinished_text_run_goes_on_from_its_checkpoint(stage, stored, root):
    run, expected = stored(name := f"text-stopped-in-{stage}")
    # A run that began again would reach the same weights, but not this mark in its curve of losses.
    (checkpoint,) = run.glob("work/checkpoint-*.safetensors")
    with safe_open(checkpoint, "pt") as file:
        position = json.loads(file.metadata()["position"])
    position["losses"][next(iter(position["losses"]))] = [77, 1]
    checkpoint.write_bytes(save(load_file(checkpoint), {"position": json.dumps(position)}))

    result = release.repeat(name, root, run)
    assert (result.search["losses"] if stage == "search" else result.training.losses)[0] == 77
    assert result.architecture["cell"] == expected["cell"]
    assert result.test_perplexity == pytest.approx(expected["test_perplexity"], rel=0.02)


def test_an_unfinished_text_run_keeps_the_width_that_its_model_was_narrowed_to(stored, root):
    run, _ = stored("text-stopped-in-training")
    journal = read(run / "work/journal.json")
    assert journal["decided"]["width of the found cell"] == 8
    journal["decided"]["width"] = 16
    (run / "work/journal.json").write_text(json.dumps(journal))
    assert release.repeat("text-stopped-in-training", root, run).architecture["width"] == 8


def test_a_killed_run_passes_over_a_leader_whose_weights_are_damaged(stored, root):
    run, _ = stored("killed-in-race")
    raced = [each for each in read(run / "work/journal.json")["candidates"] if each["race"]]
    leader, second, *_ = (
        run / f"work/weights-heat-{each['id']}.safetensors" for each in sorted(raced, key=itemgetter("validation_loss"))
    )
    tear(leader)
    end("killed-in-race", root, run)
    written, wanted = load_file(run / "model.safetensors"), load_file(second)
    assert all(torch.equal(written[key], tensor) for key, tensor in wanted.items() if tensor.ndim == 4)


def test_an_image_run_that_had_trained_nothing_says_so(stored, root):
    run, _ = stored("stopped-in-search")
    with pytest.raises(ArchloomError, match=r"trained no network yet.*--out"):
        release.repeat("stopped-in-search", root, run)
    assert not (run / "model.onnx").exists()


def end(name, root, run):
    with pytest.raises(ArchloomError, match=r"untested\. To train .*archloom train"):
        release.repeat(name, root, run)
    assert not (run / "result.json").exists()


@pytest.mark.parametrize("name", ["stopped-in-race", "stopped-in-training"])
def test_a_run_stopped_by_ctrl_c_keeps_its_model_and_its_test_images(name, stored, root, tmp_path):
    run, expected = stored(name)
    before = sides(run)
    end(name, root, run)
    assert_predicts(run, expected["predictions"])
    assert archloom.evaluate(run, root / "data").seen == len(before["train"] | before["validation"])
    archloom.train(run / "architecture.json", root / "data", out=tmp_path / "new", from_=run, epochs=1)
    assert sides(tmp_path / "new") == before


@pytest.mark.parametrize("name", ["killed-in-race", "killed-in-training"])
def test_a_killed_run_ends_with_its_best_weights_and_tests_only_on_new_images(name, stored, root, more_data, tmp_path):
    run, _ = stored(name)
    if name == "killed-in-race":
        raced = [each for each in read(run / "work/journal.json")["candidates"] if each["race"]]
        assert len(raced) > 1
        leader = min(raced, key=lambda each: each["validation_loss"])
        best = load_file(run / f"work/weights-heat-{leader['id']}.safetensors")
    else:  # the network lies within the one that learns from the teacher
        tensors = load_file(run / "work/checkpoint-final.safetensors")
        best = {key.removeprefix("network/0."): tensor for key, tensor in tensors.items()}
    end(name, root, run)
    written = load_file(run / "model.safetensors")
    kernels = [key for key, tensor in written.items() if tensor.ndim == 4]
    assert kernels
    assert_close([written[key] for key in kernels], [best[key] for key in kernels], rtol=0, atol=0)

    scored = archloom.evaluate(run, root / "data")
    assert (scored.seen, scored.unseen_accuracy) == (180, None)
    assert "this is no test" in scored.warnings[0]
    options = {"out": tmp_path / "new", "from_": run, "epochs": 1}
    with pytest.raises(ArchloomError, match="No honest test"):
        archloom.train(run / "architecture.json", root / "data", **options)
    archloom.train(run / "architecture.json", more_data, **options)
    assert {Path(path).suffix for path in sides(tmp_path / "new")["test"]} == {".png"}
