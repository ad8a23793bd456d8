import csv
import io
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from archloom.cli.app import main
from tests.making import python, striped_images, write_folder, write_text


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command in this process, which has done the slow imports."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["archloom", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(returncode=ended.value.code, stdout=stdout, stderr=stderr)

    return run


def imported_by(*arguments):
    return {
        line.split("|")[-1].strip()
        for line in python("-X", "importtime", "-m", "archloom", *arguments).stderr.splitlines()
    }


def test_help_predict_and_evaluate_import_no_torch(finished_run, stripes):
    assert "numpy" not in imported_by("--help")
    for verb in ("predict", "evaluate"):
        modules = imported_by(verb, finished_run, stripes)
        assert "onnxruntime" in modules
        assert "torch" not in modules


@pytest.mark.slow
def test_search_then_predict_with_awkward_class_names(command, zoo, tmp_path):
    names = ["=1+1", '<script>a,"b"', "007"]
    data = write_folder(tmp_path / "data", dict(zip(names, striped_images(40).values(), strict=True)))
    settings = f"size = 32\nepochs = 99\nparams = '90k'\n[assemble]\nzoo = {json.dumps(zoo)}\npasses = 4\n"
    (tmp_path / "settings.toml").write_text(settings, encoding="utf-8-sig")
    run = tmp_path / "run"
    searched = command(
        "search", data, "--out", run, "--epochs", 8, "--latency", "20ms", "--config", tmp_path / "settings.toml"
    )
    assert searched.returncode == 0, searched.stderr
    assert "Accuracy:" in searched.stdout
    request = json.loads((run / "result.json").read_text())["request"]
    assert (request["epochs"], request["budget"]["params"], request["budget"]["latency_ms"]) == (8, 90_000, 20)
    assert "<script>" not in Path(command("report", run).stdout.strip()).read_text()

    rows = list(csv.DictReader(io.StringIO(command("predict", run, data).stdout)))
    assert len(rows) == 120
    assert {row["label"] for row in rows} == {"'=1+1", *names[1:]}


def test_predict_answers_or_complains_for_every_input(command, finished_run, stripes, tmp_path):
    (tmp_path / "broken.jpg").write_text("no")
    finished = command("predict", finished_run, tmp_path / "broken.jpg", stripes / "down/1.png", tmp_path / "gone.jpg")
    assert finished.returncode == 2
    assert [line.split(",")[1] for line in finished.stdout.splitlines()] == ["label", "down"]
    assert "broken.jpg: not an image" in finished.stderr
    assert "gone.jpg: No such file" in finished.stderr


def test_evaluate_matches_classes_by_name(command, finished_run, stripes, tmp_path):
    shutil.copytree(stripes / "slanted", tmp_path / "test/slanted")
    shutil.copytree(stripes / "across", tmp_path / "train/across")
    shutil.copy(stripes / "slanted/0.png", tmp_path / "test/slanted/copy.png")
    figures = json.loads(command("evaluate", finished_run / "model.onnx", tmp_path, "--json").stdout)
    assert (figures["images"], figures["part"], figures["per_class"]["down"]["images"]) == (60, "test", 0)
    assert figures["accuracy"] > 0.85


def test_check_reports_the_data(command, stripes, zoo, tmp_path):
    (tmp_path / "zoo.toml").write_text(f"assemble.zoo = {json.dumps(zoo)}")
    checked = command("check", stripes, "--size", 32, "--config", tmp_path / "zoo.toml", "--json")
    data = json.loads(checked.stdout)["data"]
    assert data["train"] + data["validation"] + data["test"] == 180
    assert (data["classes"], data["labels_from"]) == (["across", "down", "slanted"], "the names of the folders")


def test_text_is_reported_in_its_own_figures(command, tmp_path):
    text, run = write_text(tmp_path / "a.txt", lines=300), tmp_path / "run"
    assert "A search would deliver width" in command("check", text, "--space", "recurrent", "--params", "5k").stdout
    assert "Perplexity:" in command("train", "lstm", text, "--out", run, "--params", "5k", "--epochs", 1).stdout
    assert "are unknown words" in command("evaluate", run, text).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "nowhere"], "nowhere does not exist"),
        (["search", ".", "--out", "run", "--latency", "2"], "with a unit"),
        (["search", ".", "--out", "run", "--method", "best"], "'assemble', 'finetune'"),
        (["check", ".", "--config", "missing.toml"], "missing.toml"),
        (["check", ".", "--config", "typo.toml"], "assemble.zo: no such name"),
        (["predict", "typo.toml", "a.jpg"], "not a readable ONNX model"),
        (["predict", ".", "a.jpg"], "There is no model"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(command, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.toml").write_text("assemble.zo = 1")
    finished = command(*arguments)
    assert (finished.returncode, finished.stdout, len(finished.stderr.splitlines())) == (2, "", 1), finished.stderr
    assert message in finished.stderr


def test_a_terminal_that_cannot_show_a_name_gets_it_escaped(finished_run, stripes, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (photo := tmp_path / "é.png").write_bytes((stripes / "down/0.png").read_bytes())
    assert "\\xe9.png,down," in python("-m", "archloom", "predict", finished_run, photo).stdout
