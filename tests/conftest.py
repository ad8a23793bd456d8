import os

import pytest
import torch
from hypothesis import settings

import archloom
from tests.making import save_donor, striped_images, write_folder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["ARCHLOOM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def stripes(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("stripes"), striped_images(60))


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """Two of timm's miniature models with random weights, so that no test downloads anything."""
    folder = tmp_path_factory.mktemp("zoo")
    return [save_donor(name, folder / name) for name in ("test_efficientnet", "test_resnet")]


@pytest.fixture(scope="session")
def quick(zoo):
    """Options for a search of a few seconds."""
    return {"size": 32, "epochs": 6, "assemble": {"zoo": zoo, "passes": 8}}


@pytest.fixture(scope="session")
def finished_run(stripes, quick, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    archloom.search(stripes, out=out, budget=archloom.Budget(params="60k"), **quick)
    return out
