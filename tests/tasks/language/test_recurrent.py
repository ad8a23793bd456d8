import itertools
import json
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.special import expit
from torch.testing import assert_close

import archloom
from archloom import ArchloomError, Budget
from archloom.clock import Duration
from archloom.errors import DivergedError
from archloom.nn.choice import Choices
from archloom.run.journal import Journal
from archloom.tasks.language import cells, sizing
from archloom.tasks.language.corpus import read_corpus
from archloom.tasks.language.naming import ACTIVATIONS, PUBLISHED, parse_cell
from archloom.tasks.language.network import Recurrent
from archloom.tasks.language.search import likeliest_cells, supernet
from archloom.tasks.language.trainer import TextTrainer, Windows, validation_loss
from archloom.training.recipes import LANGUAGE
from tests.making import command, crash_repeatedly, python, weights, write_text

CELL = PUBLISHED["gdas-rnn"]
SHORT = {"space": "recurrent", "epochs": 2, "gdas": {"width": 8, "search_epochs": 2}}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_text(tmp_path_factory.mktemp("text") / "text.txt")


@pytest.fixture(scope="module")
def searched(text, tmp_path_factory):
    out, options = tmp_path_factory.mktemp("runs") / "run", {"gdas": {"search_epochs": 2}, "training": {"dropout": 0}}
    return out, archloom.search(text, out=out, space="recurrent", epochs=30, budget=Budget(params="20k"), **options)


@pytest.mark.parametrize(("words", "width", "params"), [(10_000, 850, 22_960_000), (33_278, 700, 33_127_878)])
def test_the_published_sizes(words, width, params):
    architecture = Recurrent(cell=CELL, width=width, words=words)
    with torch.device("meta"):
        assert sum(each.numel() for each in architecture.build().parameters()) == architecture.cost().params == params


def test_an_lstm_s_parameters_are_counted_too():
    architecture = Recurrent(cell="lstm", width=12, words=30)
    assert sum(each.numel() for each in architecture.build().parameters()) == architecture.cost().params


def test_a_step_follows_the_paper_s_equations():
    cell, word, before = cells.FixedCell(6, parse_cell(CELL)), torch.randn(6), torch.randn(6)
    functions = {"tanh": np.tanh, "relu": lambda z: z.clip(0), "identity": lambda z: z}

    def node(state, read, matrix, name):
        gate, value = np.split(matrix.detach().numpy() @ read, 2)
        return state + expit(gate) * (functions[name](value) - state)

    first = torch.cat([cell.from_input.weight, cell.from_state.weight], 1)
    states = [node(before.numpy(), np.r_[word, before], first, "tanh")]
    for linear, (name, source) in zip(cell.nodes, parse_cell(CELL), strict=True):
        states.append(node(states[source], states[source], linear.weight, name))
    assert cell(word[None, None], before[None])[1][0].tolist() == pytest.approx(np.mean(states[1:], 0), abs=1e-6)


def test_the_supernet_with_one_edge_a_node_is_that_cell_but_for_its_norms(monkeypatch):
    monkeypatch.setattr(cells, "_normalised", lambda state: state)
    network, fixed = supernet(10, 6), cells.FixedCell(6, parse_cell(CELL))
    fixed.load_state_dict(network.cell.state_dict())
    choices = Choices(network)
    kept = {f"{source}-{node}": name for node, (name, source) in enumerate(parse_cell(CELL), 1)}
    choices.select(choices.selection({name: [kept.get(name, "none")] for name in choices.names}))
    inputs = torch.randn(5, 3, 6), torch.randn(3, 6), torch.rand(3, 6)
    assert choices.offered.shape == (36, 5)
    assert_close(network.cell(*inputs), fixed(*inputs))


def test_each_node_keeps_its_strongest_edge_however_likely_none_is():
    probabilities, edges = np.full((36, 5), 0.01), [(source, node) for node in range(8) for source in range(node + 1)]
    probabilities[:, 0] = 0.9
    for node, (name, source) in enumerate(parse_cell(CELL)):
        probabilities[edges.index((source, node)), 1 + ACTIVATIONS.index(name)] = 0.05
    assert likeliest_cells(probabilities)[0][0] == parse_cell(CELL)


def test_a_sampled_softmax_learns_the_true_frequencies():
    """Independent words from a Zipf law, whose entropy no model can beat."""
    law = (law := 1 / np.arange(1, 2001)) / law.sum()
    tokens, held_out = (np.random.default_rng(seed).choice(2000, 40_000, p=law) for seed in (0, 1))
    network, recipe = (
        Recurrent(cell="lstm", width=4, words=2000).build(),
        LANGUAGE.replace(batch_size=8, sampled_words=50),
    )
    trainer = TextTrainer(Windows(tokens, 2000), recipe, state=network.start(8), validation=held_out)
    assert len(trainer.batch(0, 35)[1].candidates) < 300
    trainer.train(trainer.started(network), 35, Duration(epochs=1))
    assert validation_loss(network, held_out[:8000]) == pytest.approx(-np.log(law[held_out[:8000]]).mean(), abs=0.08)


def test_a_text_that_is_learned_by_heart_ends_with_the_weights_that_validated_best():
    tokens, held_out = np.random.default_rng(0).integers(20, size=(2, 600))
    network, recipe = Recurrent(cell="lstm", width=64, words=20).build(), LANGUAGE.replace(dropout=0, learning_rate=0.5)
    trainer = TextTrainer(Windows(tokens, 20), recipe, state=network.start(64), validation=held_out)
    summary = trainer.train(network, 35, Duration(epochs=60))
    assert summary.losses[-1] < 1.5
    assert validation_loss(network, held_out) < np.log(20) + 0.6


def test_the_searched_cell_remembers_within_the_parameter_limit(searched):
    run, result = searched
    assert 2.3 < result.test_perplexity < 2.8
    assert 19_000 < result.params == sum(each.numel() for each in archloom.load(run).module.parameters()) <= 20_000
    assert result.architecture["cell"] == result.candidates[0].cell
    assert next(iter(archloom.load(run).next_words("s3 v1"))) == "o3"


@pytest.mark.slow
def test_the_supernet_learns_while_it_is_searched(text, tmp_path):
    """Word frequencies alone give a loss of 2.77 on this text."""
    settings = {"width": 32, "search_epochs": 9}
    found = archloom.search(text, out=tmp_path, space="recurrent", search_only=True, epochs=1, gdas=settings)
    assert found.search["losses"][-1] < 2


@pytest.mark.slow
def test_a_found_cell_that_is_slower_than_expected_gets_narrower(text, tmp_path, monkeypatch):
    def planted(_, architecture):
        is_published = architecture.cell == Recurrent(cell=PUBLISHED["gdas-rnn"], width=8, words=2).cell
        return replace(architecture.cost(), latency_ms=architecture.width * (1 if is_published else 2))

    monkeypatch.setattr(sizing.Sizing, "cost", planted)
    options = {"space": "recurrent", "budget": Budget(latency="36ms")}
    assert archloom.check(text, **options).width == 32
    assert archloom.search(text, out=tmp_path / "free", epochs=1, **options).architecture["width"] == 16
    found, child = Journal.read(tmp_path / "free/work/journal.json").trials
    assert (found.state, child.state, child.parent) == ("rejected", "complete", found.id)
    with pytest.raises(ArchloomError, match="At width 32, the model has 64ms"):
        archloom.search(text, out=tmp_path / "fixed", epochs=1, gdas={"width": 32}, **options)


def test_the_export_is_one_step_that_gives_the_reported_perplexity(searched, text):
    run, result = searched
    session = onnxruntime.InferenceSession(run / "model.onnx")
    tokens, state, loss = read_corpus(text).test, np.zeros((1, result.architecture["width"]), np.float32), 0
    for word, following in itertools.pairwise([0, *tokens]):
        log_probabilities, state = session.run(None, {"words": np.array([word], np.int64), "state": state})
        loss -= log_probabilities[0, following]
    assert np.exp(loss / len(tokens)) == pytest.approx(result.test_perplexity, rel=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["words"]) == read_corpus(text).words


def test_the_commands_work_on_a_language_model(searched, tmp_path):
    run, fresh = searched[0], write_text(tmp_path / "fresh.txt", seed=1)
    (run / "report.html").unlink()
    (tmp_path / "start.txt").write_text("s5 v0\n")
    assert json.loads(command("evaluate", run, fresh, "--json").stdout)["perplexity"] < 2.8
    assert command("predict", run / "model.onnx", tmp_path / "start.txt").stdout.split(",")[-2] == "o5"
    assert " ms " in command("measure", run).stdout
    assert f"{searched[1].test_perplexity:.1f}" in archloom.report(run).read_text()
    script = "import sys, archloom; archloom.evaluate(*sys.argv[1:]); print('torch' in sys.modules)"
    assert python("-c", script, run, fresh).stdout == "False\n"


def test_train_takes_a_name_or_a_cell(text, tmp_path):
    for number, name in enumerate(("GDAS-RNN", CELL.replace(", ", ","), "lstm")):
        result = archloom.train(name, text, out=tmp_path / str(number), epochs=1, gdas={"width": 8})
        assert result.architecture["cell"] == ("lstm" if name == "lstm" else CELL)


def test_a_run_may_be_named_after_its_architecture(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"epochs": 1, "gdas": {"width": 8}, "training": {"precision": "bfloat16"}}
    assert archloom.train("lstm", text, out="lstm", **options) == archloom.train("lstm", text, out="lstm", **options)
    assert archloom.train("lstm", text, out="wider", epochs=1, budget=Budget(params="5k")).architecture["width"] > 8


@pytest.mark.parametrize(
    ("architecture", "options", "message"),
    [
        ("relu 0, relu 5", {}, "a cell has 8 nodes"),
        ("gdas-rnn", {"budget": Budget(params=100)}, "Raise the limit"),
        ("gdas-rnn", {"size": 32}, "--size is for images"),
    ],
)
def test_mistakes_are_explained(text, tmp_path, architecture, options, message):
    with pytest.raises(ArchloomError, match=message):
        archloom.train(architecture, text, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_search_that_crashes_ends_as_an_unbroken_one(text, tmp_path, monkeypatch):
    whole = archloom.search(text, out=tmp_path / "whole", **SHORT)
    crashes, broken = crash_repeatedly(monkeypatch, lambda: archloom.search(text, out=tmp_path / "broken", **SHORT))
    assert (crashes[0], broken.search["choices"]) == ("checkpoint-search", whole.search["choices"])
    assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_a_model_whose_training_always_diverges_is_not_delivered(text, tmp_path, monkeypatch):
    monkeypatch.setattr(TextTrainer, "train", Mock(side_effect=DivergedError))
    with pytest.raises(ArchloomError, match="keeps diverging"):
        archloom.train("lstm", text, out=tmp_path, epochs=1, gdas={"width": 8})
    assert not (tmp_path / "model.onnx").exists()
