"""`archloom export`: further files from a finished run."""

from collections.abc import Callable, Iterator

import numpy as np
from torch import nn

from archloom.clock import Clock
from archloom.data.batches import in_batches, make_batch
from archloom.data.dataset import Dataset, read_dataset
from archloom.data.images import ImageSet
from archloom.data.layout import Layout
from archloom.data.sources import Data, can_be_found
from archloom.errors import ArchloomError
from archloom.exports.onnx import describing, example_images, export_classifier, with_metadata
from archloom.inference.predictor import Predictor
from archloom.inference.session import measure_latency
from archloom.networks.custom import UserSpace
from archloom.networks.families import as_architecture, build_network
from archloom.networks.weights import load_weights
from archloom.records.data import Split
from archloom.records.folder import RunFolder
from archloom.records.result import Candidate, Export, Int8, Measured, Result, rung_name
from archloom.run.runtime import working
from archloom.storage import write_bytes
from archloom.tasks.classification.testing import score_test_images
from archloom.tasks.contract import ExportRequest
from archloom.training.evaluation import scale_logits

_CALIBRATION_IMAGES, _BATCH = 256, 16
_WORTHWHILE_LATENCY, _MOST_ACCURACY_LOST, _MOST_ANSWERS_CHANGED = 0.9, 0.005, 0.02


@working(Clock())
def export(folder: RunFolder, result: Result, request: ExportRequest, restore_onnx: Callable[[], None]) -> Export:
    format, int8, space = request.format, request.int8, request.space
    chosen = _trained(result, result.winner if request.candidate is None else request.candidate)
    is_winner, described = chosen.id == result.winner, describing(result.classes, chosen.size, result.data.pixels)
    stem = "model" if is_winner else f"candidate-{chosen.id}"
    path = request.free_path(folder, f"{stem}{'-int8' * int8}.{format}")
    comparison = None
    if format == "pt2":
        from archloom.exports.portable import to_pt2

        content = to_pt2(_network(folder, result, chosen, space), chosen.size, described)
    elif is_winner:
        restore_onnx()
        content = folder.onnx.read_bytes()
    else:
        content = export_weights(folder, result, chosen, space)
        content = with_metadata(content, latency_ms=measure_latency(content))
    if int8:
        content, comparison = _to_int8(content, _same_data(folder, result, request.data))
    if architecture := None if is_winner else folder.path / f"{stem}.json":
        as_architecture(chosen.architecture).write(architecture)
    write_bytes(path, content)
    return Export(path=path, description=chosen.description, architecture=architecture, int8=comparison)


def export_weights(folder: RunFolder, result: Result, candidate: Candidate, space: UserSpace | None) -> bytes:
    """The ONNX file of a trained candidate, from the weights that the run keeps."""
    network = _network(folder, result, candidate, space)
    return export_classifier(network, result.classes, example_images(candidate.size), result.data.pixels)


def _trained(result: Result, number: int) -> Candidate:
    trained = {each.id: each for each in result.candidates if each.race or each.id == result.winner}
    if number not in trained:
        raise ArchloomError(f"Candidate {number} was not trained. These were: {', '.join(map(str, trained))}.")
    return trained[number]


def _network(folder: RunFolder, result: Result, candidate: Candidate, space: UserSpace | None) -> nn.Module:
    network = build_network(as_architecture(candidate.architecture), space).eval()
    if candidate.id == result.winner:
        return load_weights(network, folder.weights)
    if not (weights := folder.weights_after(rung_name(candidate.id, len(candidate.race) - 1))).exists():
        raise ArchloomError(f"The weights of candidate {candidate.id} were in {folder.work}, which no longer has them.")
    scale_logits(load_weights(network, weights), example_images(candidate.size), candidate.sharpness)
    return network


def _same_data(folder: RunFolder, result: Result, data: Data | None) -> Dataset:
    if data is None and not (result.data.source and can_be_found(result.data.source)):
        raise ArchloomError("int8 is calibrated on the run's images. Say where they are with --data.")
    source, split = result.data.source if data is None else data, Split.read(folder.split)
    size, layout = result.request.get("size"), Layout.among(split.layout)
    dataset = read_dataset(
        source, size, lambda _: result.data.sample, earlier=split, layout=layout, rule=result.data.pixels
    )
    if dataset.summary.classes != result.classes:
        raise ArchloomError("These images have other classes than the run's. Give the run's own with --data.")
    return dataset


def _to_int8(model: bytes, dataset: Dataset) -> tuple[bytes, Int8]:
    from archloom.exports.int8 import quantised

    size = Predictor(model).size

    def batches(images: ImageSet) -> Iterator[np.ndarray]:
        return (make_batch(batch, size).contiguous().numpy() for batch in in_batches(images, _BATCH))

    def measure(file: bytes) -> tuple[Measured, np.ndarray]:
        predictor = Predictor(file)
        answers = np.concatenate([predictor.logits(batch).argmax(1) for batch in batches(dataset.validation)])
        return Measured(
            latency_ms=measure_latency(file),
            bytes=len(file),
            validation_accuracy=float(np.mean(answers == dataset.validation.labels)),
            test_accuracy=score_test_images(dataset, file)[0].accuracy,
        ), answers

    small = quantised(model, batches(dataset.train.sample(_CALIBRATION_IMAGES, seed=0)))
    (before, answers), (after, new_answers) = measure(model), measure(small)
    changed = float(np.mean(answers != new_answers))
    wins = (
        after.latency_ms <= _WORTHWHILE_LATENCY * before.latency_ms
        and after.validation_accuracy >= before.validation_accuracy - _MOST_ACCURACY_LOST
        and changed <= _MOST_ANSWERS_CHANGED
    )
    comparison = Int8(float32=before, int8=after, answers_changed=changed, recommended=wins)
    return with_metadata(small, latency_ms=after.latency_ms), comparison
