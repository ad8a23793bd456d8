"""timm models whose blocks form no chain, and which are therefore used whole."""

import pytest
import timm
import torch
from safetensors.torch import load_file
from timm.models._builder import build_model_with_cfg
from timm.models.pit import PoolingVisionTransformer
from torch.testing import assert_close

import archloom
from archloom import ArchloomError
from archloom.exports.onnx import mismatch
from archloom.inference.predictor import Predictor
from archloom.networks.assembly import Assembly
from archloom.networks.donors import Donor, DonorRecord, load_donor
from tests.making import save_donor

NAME = "pit_ti_224"


@pytest.fixture
def pit(monkeypatch, tmp_path):
    """A folder of weights for a PiT, which timm builds in miniature for the length of a test."""

    def miniature(pretrained=False, pretrained_cfg_overlay=None, **options):
        shape = {"img_size": 32, "patch_size": 8, "stride": 8, "base_dims": [8, 8], "depth": [1, 1], "heads": [1, 2]}
        overlay = {"input_size": (3, 32, 32), "license": "mit"}
        return build_model_with_cfg(
            PoolingVisionTransformer, NAME, pretrained, pretrained_cfg_overlay=overlay, **(options | shape)
        )

    monkeypatch.setitem(timm.models._registry._model_entrypoints, NAME, miniature)
    return save_donor(NAME, tmp_path / "pit")


@pytest.mark.parametrize(("name", "size"), [("levit_128s", 224), ("hrnet_w18_small", 32), ("selecsls42", 32)])
def test_a_model_that_is_no_chain_keeps_its_own_features(name, size):
    model, images = timm.create_model(name, num_classes=0).eval(), torch.rand(1, 3, size, size)
    record = DonorRecord(name=name, model=name, mean=(0, 0, 0), std=(1, 1, 1), licence="none")
    donor = Donor(record, model).for_whole_use(size)
    whole = Assembly.whole(donor, size, 3)
    assert whole.describe() == f"{name} at {size} px"
    assert_close(whole.build({name: donor}).features(images), model(images))


@pytest.mark.slow
def test_it_trains_resumes_opens_and_is_trained_on(pit, stripes, tmp_path, monkeypatch):
    first = archloom.train(pit, stripes, out=tmp_path / "first", epochs=2)
    assert first.donors == [{"name": pit, "licence": "mit"}]
    model = archloom.load(tmp_path / "first")
    assert mismatch(model.module, Predictor(model.onnx_path.read_bytes()), torch.rand(3, 3, 32, 32)) is None

    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr("archloom.training.trainer.calibrate_norms", stop)
        archloom.train(pit, stripes, out=tmp_path / "resumed", epochs=2)
    archloom.train(pit, stripes, out=tmp_path / "resumed", epochs=2)
    assert_close(*(load_file(tmp_path / run / "model.safetensors") for run in ("first", "resumed")))

    for number, source in enumerate((tmp_path / "first", NAME)):
        later = archloom.train(source, stripes, out=tmp_path / str(number), from_=tmp_path / "first", epochs=1)
        assert later.architecture == first.architecture


@pytest.mark.slow
def test_it_teaches_a_model_that_starts_from_random_weights(pit, stripes, tmp_path, policy):
    changes = policy("teacher = {epochs_worth_tuning = 1, least_advantage = 0}")
    result = archloom.train(
        NAME, stripes, out=tmp_path / "run", epochs=1, training={"teacher": pit, "pretrained": False}, **changes
    )
    assert result.training.teacher == f"{pit} at 32 px, fine-tuned"
    assert result.donors == [{"name": NAME, "licence": "no weights used"}]


def test_what_it_cannot_do_is_refused_with_the_cure(pit, stripes, tmp_path):
    with pytest.raises(ArchloomError, match="use it whole: archloom train"):
        load_donor(pit).chain(32)
    with pytest.raises(ArchloomError, match=r"cannot run at 64 px.*Give --size 32"):
        archloom.train(pit, stripes, out=tmp_path / "run", size=64)


def test_a_model_without_an_onnx_file_is_refused_before_training(pit, stripes, tmp_path, monkeypatch):
    monkeypatch.setattr(
        PoolingVisionTransformer, "forward_head", lambda self, tokens, pre_logits: tokens[:, 0].lgamma()
    )
    with pytest.raises(ArchloomError, match=r"cannot be exported.*Choose another model"):
        archloom.train(pit, stripes, out=tmp_path / "run", epochs=1)
    assert not (tmp_path / "run").exists()
