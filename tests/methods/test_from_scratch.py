"""What the methods that train from random weights do beyond the contract."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import archloom
from archloom import ArchloomError, Budget
from archloom.nn import Choice, Zero
from archloom.searching.supernet import Supernet
from archloom.searching.supernet_scorer import Scorer
from examples.own_space import space
from tests.making import noise_images, write_folder

SHORT = {"gdas": {"search_epochs": 1, "search_size": 16}, "mixpath": {"search_epochs": 3, "evaluations": 4}}


def ending_in(*layers):
    return nn.Sequential(Choice("mix", [nn.Conv2d(3, 4, 1), nn.Conv2d(3, 4, 3, padding=1)], most=2), *layers)


@pytest.mark.slow
def test_a_cell_goes_from_search_to_training_as_text(stripes, tmp_path):
    archloom.search(stripes, out=tmp_path / "a", space="nb201", budget=Budget(macs="20M"), search_only=True, epochs=1)
    result = json.loads((tmp_path / "a" / "result.json").read_text())
    cell = result["architecture"]["cell"]
    assert 7_783_040 + 3_932_160 * (9 * cell.count("nor_conv_3x3") + cell.count("nor_conv_1x1")) <= 20e6
    assert (result["size"], result["architecture"]["width"], result["architecture"]["depth"]) == (32, 16, 5)
    trained = archloom.train(cell, stripes, out=tmp_path / "b", epochs=1, gdas={"depth": 1})
    assert trained.architecture["cell"] == cell


@pytest.mark.slow
def test_the_paper_s_retraining_leaves_no_auxiliary_head_behind(stripes, tmp_path):
    options = {"epochs": 1, "gdas": {"width": 4, "depth": 1}, "training": {"recipe": "gdas-cifar"}}
    result = archloom.train("gdas-f1", stripes, out=tmp_path / "a", **options)
    assert result.training.augmentation == ["mirror", "wide_shift", "wide_cutout"]
    assert result.params == sum(each.numel() for each in archloom.load(tmp_path / "a").module.parameters())
    again = archloom.train(result.architecture["genotype"], stripes, out=tmp_path / "b", **options)
    assert again.training.losses == result.training.losses


@pytest.mark.slow
def test_a_supernet_serves_another_budget_without_training(stripes, tmp_path, monkeypatch):
    options = {"epochs": 2, "search_only": True}
    settings = {"width": 0.1, "evaluations": 4}
    first = archloom.search(stripes, out=tmp_path / "a", space="macro", mixpath=settings, **options)
    monkeypatch.setattr(Supernet, "train", None)
    limit = max(each.macs for each in first.candidates) // 2
    options |= {"from_": tmp_path / "a", "mixpath": {"evaluations": 4}}
    second = archloom.search(stripes, out=tmp_path / "b", budget=Budget(macs=limit), **options)
    assert all(each.macs <= limit for each in second.candidates)
    assert second.search["supernet"] == {**first.search["supernet"], "reused": True}
    with pytest.raises(ArchloomError, match="has space macro, not s1"):
        archloom.search(stripes, out=tmp_path / "c", space="s1", **options)
    with pytest.raises(ArchloomError, match="trained on other images"):
        archloom.search(write_folder(tmp_path / "other", noise_images("abc", 12)), out=tmp_path / "c", **options)


@pytest.mark.slow
def test_a_run_on_one_s_own_space_needs_that_space_for_its_module_only(stripes, tmp_path, ticking, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(stripes), str(tmp_path), "30s"])
    runpy.run_path(Path(__file__).parents[2] / "examples" / "own_space.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert "Conv2d" in printed
    assert f"px {archloom.evaluate(tmp_path, stripes).unseen_accuracy:.1%}" in printed
    with pytest.raises(ArchloomError, match=r"space=\.\.\."):
        _ = archloom.load(tmp_path).module
    other = nn.Sequential(space(3), Choice("last", [nn.Identity()]))
    with pytest.raises(ArchloomError, match="do not match"):
        _ = archloom.load(tmp_path, space=other).module
    with pytest.raises(ArchloomError, match="another own_space"):
        archloom.search(stripes, out=tmp_path, space=other, size=32, budget=Budget(macs="3M", time="30s"))


def test_shared_frozen_and_lazy_layers_come_through_mixpath(stripes, tmp_path):
    def make(classes, activation=nn.ReLU):
        shared, frozen = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4).requires_grad_(False)
        frozen.running_mean.fill_(0.25)
        return ending_in(frozen, shared, activation(), shared, nn.MaxPool2d(8), nn.Flatten(), nn.LazyLinear(classes))

    result = archloom.search(stripes, out=tmp_path / "a", space=make, method="mixpath", epochs=2, mixpath={"paths": 1})
    assert len(result.search["scored"]) == 2
    assert archloom.load(tmp_path / "a", space=make).module[1].running_mean.tolist() == [0.25] * 4
    with pytest.raises(ArchloomError, match="differs from"):
        _ = archloom.load(tmp_path / "a", space=lambda classes: make(classes, nn.Tanh)).module
    with pytest.raises(ArchloomError, match="another space"):
        archloom.search(stripes, out=tmp_path / "b", space=lambda n: make(n, nn.Tanh), from_=tmp_path / "a")
    with pytest.raises(ArchloomError, match=r"must give \(2, 3\)"):
        archloom.train(tmp_path / "a", stripes, out=tmp_path / "b", space=make(5))


@pytest.mark.slow
def test_an_interrupted_evolution_keeps_its_scores(stripes, tmp_path, monkeypatch):
    options = {"space": space, "method": "mixpath", "epochs": 1, "search_only": True, "mixpath": {"evaluations": 20}}
    unbroken, outputs, runs = archloom.search(stripes, out=tmp_path / "a", **options), Scorer._outputs, []

    def failing(scorer, selection):
        if runs.append(selection) or len(runs) == 15:
            raise KeyboardInterrupt
        return outputs(scorer, selection)

    monkeypatch.setattr(Scorer, "_outputs", failing)
    with pytest.raises(KeyboardInterrupt):
        archloom.search(stripes, out=tmp_path / "b", **options)
    assert archloom.search(stripes, out=tmp_path / "b", **options).search == unbroken.search
    assert len(runs) == 21


def test_the_user_s_module_is_not_changed(stripes, tmp_path):
    network = space(3)
    before = {name: each.clone() for name, each in network.state_dict().items()}
    archloom.search(stripes, out=tmp_path, space=network, method="mixpath", epochs=1, search_only=True, **SHORT)
    assert all(torch.equal(each, before[name]) for name, each in network.state_dict().items())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": "dart"}, "no space 'dart'"),
        ({"space": "darts", "method": "assemble"}, "Use gdas"),
        ({"space": "darts", "budget": Budget(params=100)}, "smallest network on offer has"),
        ({"space": "s1", "budget": Budget(macs="10M")}, "smallest network on offer has"),
        ({"space": space(7)}, r"must give \(2, 3\), not \(2, 7\)"),
        ({"space": Choice("mix", [nn.Conv2d(3, 3, 3), nn.Identity()])}, "outputs of one shape"),
        ({"space": lambda: space(3)}, "a function from the number of classes"),
        ({"space": ending_in(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.LazyLinear(3))}, "cannot be exported"),
        ({"space": "macro", "mixpath": {"depth": 2}}, "fixed depth"),
        ({"space": "darts-frc", "gdas": {"search_width": 6}}, "a width that 4 divides"),
        (
            {
                "space": nn.Sequential(Choice("a", [Zero(), nn.Conv2d(3, 3, 7, padding=3)]), space(3)),
                "budget": Budget(params=3200),
            },
            "ignores its input",
        ),
        ({"from_": "nowhere"}, "holds no supernet"),
    ],
)
def test_mistakes_are_refused_before_any_work(stripes, tmp_path, options, message):
    with pytest.raises(ArchloomError, match=message):
        archloom.search(stripes, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
