"""Which methods the default search lets propose."""

import huggingface_hub
import pytest

import archloom
from archloom import ArchloomError, Budget
from archloom.methods.assemble import zoo as zoo_module


@pytest.fixture
def no_hub(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)


@pytest.mark.slow
def test_without_pretrained_weights_it_trains_from_scratch_and_says_so(stripes, tmp_path, no_hub, capsys):
    result = archloom.search(stripes, out=tmp_path / "a", epochs=8, budget=Budget(macs="1M"))
    assert (result.donors, result.test_accuracy > 0.8) == ([], True)
    assert all("No pretrained weights" in text for text in (result.notes[0], capsys.readouterr().err))
    with pytest.raises(ArchloomError, match="Cannot download"):
        archloom.search(stripes, out=tmp_path / "b", method="finetune")


def test_one_donor_that_cannot_be_had_does_not_stop_the_others(stripes, zoo, no_hub, monkeypatch, capsys):
    monkeypatch.setattr(zoo_module, "DEFAULT_ZOO", {"resnet18": 0, zoo[0]: 0})
    assert archloom.check(stripes, size=32).methods == ["assemble"]
    assert "Going on without resnet18" in capsys.readouterr().err


@pytest.mark.slow
def test_under_a_very_small_limit_two_methods_race(stripes, zoo, no_hub, monkeypatch, policy, tmp_path):
    monkeypatch.setattr(zoo_module, "DEFAULT_ZOO", {zoo[0]: 0})
    options = {"size": 32, "epochs": 2, "assemble": {"passes": 2}, **policy("auto.ample_epochs = 2")}
    limit = Budget(params=archloom.check(stripes, size=32).smallest.params + 10)
    result = archloom.search(stripes, out=tmp_path, budget=limit, **options)
    assert {each.method for each in result.candidates if each.race} == {"assemble", "relational"}
    assert {result.method, *result.other_searches} == {"assemble", "relational"}
    assert archloom.check(stripes, size=32, budget=Budget(params=limit.params // 2)).methods == ["relational"]
