import copy
import json

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from archloom import ArchloomError
from archloom.exports.onnx import export_classifier
from archloom.networks.assembly import Assembly, Block
from archloom.networks.donors import Donor, DonorRecord, load_donor
from archloom.networks.stitch import Shape, Stitch
from tests.making import untrained


def donor(name, model=None):
    record = DonorRecord(name=name, model=name, mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4), licence="none")
    return Donor(record, model or untrained(name))


@pytest.mark.parametrize(
    ("name", "units"),
    [
        ("resnet18", 1 + 8),
        ("mobilenetv3_large_100", 1 + 15 + 2),
        ("mobilenetv4_conv_small", 1 + 16 + 2),
        ("efficientnet_b0", 1 + 16 + 1),
        ("regnety_002", 1 + 13),
        ("convnext_atto", 1 + 12 + 3),
        ("vit_tiny_patch16_224", 1 + 12),
        pytest.param("swin_tiny_patch4_window7_224", 1 + 12 + 3, marks=pytest.mark.slow),
    ],
)
def test_units_are_the_published_blocks_and_together_the_whole_model(name, units):
    model, images = untrained(name), torch.rand(2, 3, 224, 224)
    model.reset_classifier(0)
    whole = copy.deepcopy(model)
    chain = donor(name, model).chain(224)
    assert len(chain.units) == units
    assert_close(nn.Sequential(*chain.units)(images), whole(images))
    assert sum(each.numel() for unit in chain.units for each in unit.parameters()) == sum(
        each.numel() for each in whole.parameters()
    )


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (Shape("maps", 6, 8), Shape("maps", 4, 8)),
        (Shape("maps", 6, 7), Shape("maps_last", 4, 4)),
        (Shape("maps", 6, 8), Shape("tokens", 4, 4, 1)),
        (Shape("tokens", 6, 4, 1), Shape("maps", 4, 8)),
        (Shape("tokens", 6, 4, 1), Shape("tokens", 9, 4, 2)),
    ],
)
def test_least_squares_recovers_a_planted_stitch(source, target):
    planted, fitted = Stitch(source, target), Stitch(source, target)
    for parameter in planted.parameters():
        nn.init.normal_(parameter)
    seen, unseen = (source.from_maps(torch.randn(50, 6, source.side, source.side)) for _ in range(2))
    fitted.fit(seen, planted(seen))
    assert_close(fitted(unseen), planted(unseen), rtol=0, atol=0.03)
    assert Stitch.params_and_macs(source, target)[0] == sum(each.numel() for each in fitted.parameters())


@pytest.fixture(scope="module")
def mixed():
    """Convolution to tokens and back, over three donors."""
    donors = {name: donor(name) for name in ("test_resnet", "test_vit", "test_convnext")}
    blocks = (Block("test_resnet", 0, 3), Block("test_vit", 2, 4), Block("test_convnext", 6, 10))
    return Assembly(size=64, classes=3, donors=[each.record for each in donors.values()], blocks=blocks), donors


def test_an_assembly_is_rebuilt_from_json_and_exports(mixed, tmp_path):
    assembly, donors = mixed
    network, images = assembly.build(donors), torch.rand(5, 3, 64, 64)
    nn.init.normal_(network.head.linear.weight)
    assembly.write(tmp_path / "architecture.json")
    rebuilt = Assembly.read(tmp_path / "architecture.json").build()
    rebuilt.load_state_dict(network.state_dict())
    assert_close(rebuilt(images), network(images))
    assert export_classifier(rebuilt, list("abc"), images)


@pytest.mark.parametrize(
    "blocks",
    [
        [("test_vit", 0, 7)],
        [("test_vit", 0, 3)],
        [("test_resnet", 0, 3), ("test_vit", 2, 4)],
        [("test_convnext", 0, 13)],
    ],
)
def test_every_kind_of_ending_exports(mixed, blocks):
    assembly, donors = mixed
    blocks = [Block(name, start, min(stop, len(donors[name].chain(64).units))) for name, start, stop in blocks]
    network = assembly.replace(blocks=blocks).build(donors)
    nn.init.normal_(network.head.linear.weight)
    assert export_classifier(network, list("abc"), torch.rand(5, 3, 64, 64))


def test_an_export_that_differs_from_the_network_is_refused():
    class Treacherous(nn.Module):
        def forward(self, images):
            return images.mean((2, 3)) * (2 if torch.onnx.is_in_onnx_export() else 1)

    with pytest.raises(ArchloomError, match="differs"):
        export_classifier(Treacherous(), list("abc"), torch.rand(3, 3, 8, 8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format=3), "upgrade archloom"),
        (lambda stored: stored["donors"][0].update(model="hf-hub:someone/else"), "no model called"),
        (lambda stored: stored["blocks"][1].update(start=0), "only the first block"),
        (lambda stored: stored["blocks"][1].update(donor="other"), "not among the donors"),
        (lambda stored: stored["blocks"][2].update(stop=99), "allows at most"),
    ],
)
def test_a_bad_architecture_file_is_explained(mixed, tmp_path, change, message):
    stored = mixed[0].model_dump(mode="json")
    change(stored)
    (tmp_path / "bad.json").write_text(json.dumps(stored))
    with pytest.raises(ArchloomError, match=message):
        Assembly.read(tmp_path / "bad.json").build()


def test_a_local_donor_brings_its_weights_normalisation_and_licence(tmp_path):
    model = untrained("test_resnet")
    model.pretrained_cfg.update(mean=(0.1, 0.2, 0.3), license="cc-by-4.0")
    timm.models.save_for_hf(model, str(tmp_path), safe_serialization=True)
    loaded, images = load_donor(str(tmp_path)), torch.rand(2, 3, 32, 32)
    assert (loaded.record.mean, loaded.record.licence) == ((0.1, 0.2, 0.3), "cc-by-4.0")
    assert_close(
        nn.Sequential(*loaded.chain(32).units)(images), model.forward_head(model.forward_features(images), True)
    )


@pytest.mark.parametrize(
    ("name", "message"), [("resnet19", "neither a timm model"), ("resnet18.nope", "It has: resnet18")]
)
def test_an_unknown_donor_is_explained(name, message):
    with pytest.raises(ArchloomError, match=message):
        load_donor(name)
