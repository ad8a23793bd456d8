"""0.4.0 split images in another way. Its runs open, and lend no image that they have seen to a test."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import archloom
from archloom import ArchloomError, Budget
from archloom.runs.data import Split
from tests.making import striped_images, write_folder

FIXTURES = Path(__file__).parents[1] / "fixtures"
SUPERNET = {"epochs": 2, "size": 16, "search_only": True}


@pytest.fixture
def data(tmp_path):
    """The bytes of PPM files, unlike those of PNG files, do not change with Pillow's version."""
    return write_folder(tmp_path / "data", striped_images(60), "ppm")


def copy_of(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / name)


def test_a_finished_run_is_known_by_its_command(data, tmp_path):
    options = {**SUPERNET, "space": "macro", "mixpath": {"evaluations": 4, "width": 1 / 64}}
    run = copy_of("supernet-0.4", tmp_path)
    assert archloom.search(data, out=run, **options).seconds == json.loads((run / "result.json").read_text())["seconds"]
    (data / "down/0.ppm").unlink()
    with pytest.raises(ArchloomError, match="other data"):
        archloom.search(data, out=run, **options)


def test_a_supernet_is_searched_again_on_its_own_split(data, tmp_path):
    run = copy_of("supernet-0.4", tmp_path)
    archloom.search(data, out=tmp_path / "new", from_=run, mixpath={"evaluations": 2}, **SUPERNET)
    before, after = (Split.read(each / "split.json") for each in (run, tmp_path / "new"))
    assert (after.train, after.validation, after.test) == (before.train, before.validation, before.test)


def test_a_finished_sweep_gives_its_rows_and_an_unfinished_one_keeps_them(data, tmp_path):
    out = copy_of("sweep-0.4", tmp_path)
    options = {"out": out, "graphs": archloom.graphs.sample(nodes=4, degree=2), "width": 1 / 32, "size": 8, "epochs": 1}
    state = json.loads((out / "work/sweep.json").read_text())
    assert archloom.graphs.sweep(data, **options) == state["rows"]
    (out / "work/sweep.json").write_text(json.dumps({**state, "groups_done": 0}))
    with pytest.raises(ArchloomError, match="split the images differently"):
        archloom.graphs.sweep(data, **options)
    assert (out / "results.csv").read_text() == (FIXTURES / "sweep-0.4/results.csv").read_text()


def test_an_unfinished_run_ends_with_its_latest_weights_and_tests_only_on_new_images(data, tmp_path):
    run = copy_of("unfinished-format-1", tmp_path)
    journal, digest_of_the_ppm_files = run / "work/journal.json", "cb1cba32eec4cd79e1bd"
    journal.write_text(json.dumps({**json.loads(journal.read_text()), "data_digest": digest_of_the_ppm_files}))
    with pytest.raises(ArchloomError, match=r"untested\. To train and test it anew: archloom train"):
        archloom.search(data, out=run, space="cnn", budget=Budget(macs="300k"), epochs=8, size=16)
    written, stored = load_file(run / "model.safetensors"), load_file(run / "work/checkpoint-final.safetensors")
    learned = [name for name in written if name.endswith(("weight", "bias"))]
    assert_close([written[name] for name in learned], [stored[f"network/{name}"] for name in learned], rtol=0, atol=0)
    scored = archloom.evaluate(run, data)
    assert (scored.seen, "this is no test" in scored.warnings[0]) == (180, True)

    options = {"out": tmp_path / "new", "from_": run, "epochs": 1}
    with pytest.raises(ArchloomError, match="No honest test"):
        archloom.train(run / "architecture.json", data, **options)
    write_folder(data, striped_images(20, seed=1), "png")
    archloom.train(run / "architecture.json", data, **options)
    assert {Path(path).suffix for path in Split.read(tmp_path / "new/split.json").test} == {".png"}
